// The box that finds a class by its name, or names a new one.
import { byId, isTagging, make } from "./dom.js";

const query = byId("query");
let search = null; // while it is open: {names, isNew, choose, redraw, at}

export const isSearching = () => search !== null;

export function openSearch(names, isNew, choose, redraw) {
  search = { names, isNew, choose, redraw, at: 0 };
  byId("search").hidden = false;
  query.value = "";
  const kind = isTagging ? "type" : "class";
  query.placeholder = isNew ? `Name the new ${kind}, and press Enter` : `Type part of a name`;
  query.focus();
  drawOptions();
}

export function closeSearch() {
  if (!search) return;
  const { redraw } = search;
  search = null;
  query.blur();
  byId("search").hidden = true;
  redraw();
}

const plain = (name) => name.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function options() {
  const typed = query.value.trim();
  const words = plain(typed).split(/[\s_]+/);
  const found = search.names.filter((name) => words.every((word) => plain(name).includes(word)));
  const same = found.find((name) => name.toLowerCase() === typed.toLowerCase());
  const others = found.filter((name) => name !== same).map((name) => ({ name }));
  if (same) return [{ name: same }, ...others];
  if (!typed) return search.isNew ? [] : others;
  const created = { name: typed, isNew: true };
  return search.isNew ? [created, ...others] : [...others, created];
}

function pick(name) {
  const { choose } = search;
  closeSearch();
  choose(name);
}

function drawOptions() {
  const buttons = options().map(({ name, isNew }, at) => {
    const properties = { id: `option-${at}`, role: "option", tabIndex: -1 };
    const text = make("span", {}, isNew ? "Create: " : "", make("bdi", {}, name));
    const button = make("button", properties, text);
    button.ariaSelected = at === search.at;
    button.onclick = () => pick(name);
    return button;
  });
  byId("choices").role = "listbox";
  byId("choices").replaceChildren(...buttons);
  query.setAttribute("aria-activedescendant", `option-${search.at}`);
  buttons[search.at]?.scrollIntoView({ block: "nearest" });
}

query.oninput = () => {
  search.at = 0;
  drawOptions();
};

query.onkeydown = (event) => {
  const found = options();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(step || ["Enter", "Escape"].includes(event.key))) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.key === "Escape") closeSearch();
  else if (found.length && step) {
    search.at = (search.at + step + found.length) % found.length;
    drawOptions();
  } else if (found.length) pick(found[search.at].name);
};
