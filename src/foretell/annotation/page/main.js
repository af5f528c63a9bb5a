// The four screens, and the keys. Each control names its own key in `data-key`.
import { drawClasses } from "./classes.js";
import { byId, counted } from "./dom.js";
import { drawChips, loadGroups } from "./groups.js";
import { drawText, handleKey, undo } from "./labelling.js";
import { loadProgress } from "./progress.js";
import { onChange, refresh, state } from "./server.js";

const SCREENS = ["groups", "label", "classes", "finish"];
let screen;

function open(name) {
  screen = SCREENS.includes(name) ? name : state.train + state.test ? "label" : "groups";
  history.replaceState(null, "", `#${screen}`);
  for (const other of SCREENS) byId(`${other}-screen`).hidden = other !== screen;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${screen}` ? "page" : null;
  }
  document.activeElement.blur();
  if (screen === "groups") loadGroups();
  draw();
}

function draw() {
  const skipped = state.skipped ? `, ${state.skipped} skipped` : "";
  byId("counts").textContent = counted(state.train + state.test, "label") + skipped;
  byId("undo").disabled = !state.last;
  if (screen === "groups") drawChips();
  if (screen === "classes") drawClasses();
  if (screen === "label") drawText();
  if (screen === "label" || screen === "finish") loadProgress(screen === "finish");
}

function onKey(event) {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("input")) return event.key === "Escape" && target.blur();
  if (event.key === "Enter" && target.matches("a, button")) return;
  if (screen === "label" && handleKey(event)) return event.preventDefault();
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const controls = [...document.querySelectorAll("[data-key]")];
  const control = controls.find((each) => each.dataset.key === key && each.offsetParent);
  if (!control) return;
  event.preventDefault();
  if (!event.repeat) control.click(); // a key that is held down must not label unread texts
}

function onClick(event) {
  const link = event.target.closest("a");
  if (link) {
    event.preventDefault();
    open(link.hash.slice(1));
  }
  // After a click with the mouse, Enter must save, and not press the same button again.
  if (event.detail) event.target.closest("button")?.blur();
}

await refresh();
if (state) {
  onChange(draw);
  open(location.hash.slice(1));
  byId("undo").onclick = () => undo(screen === "label");
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  addEventListener("hashchange", () => open(location.hash.slice(1)));
  addEventListener("focus", refresh);
}
