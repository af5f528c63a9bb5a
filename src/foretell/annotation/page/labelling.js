// One text at a time. The draft is what has been chosen for it and not yet saved.
import { byId, counted, isTagging, make } from "./dom.js";
import { Entities, hueOf } from "./entities.js";
import { closeSearch, isSearching, openSearch } from "./search.js";
import { act, isBusy, state } from "./server.js";

const KEYS = 9;
let draft = null; // {text, names, entities}
let saved = null; // the draft before it, which undo brings back
let isSeveral = false;

function names() {
  const known = state.classes.map(({ name }) => name);
  const drafted = isTagging ? draft.entities.marks.map(({ type }) => type) : draft.names;
  return [...new Set([...(isTagging ? [] : state.current.suggestions), ...known, ...drafted])];
}

async function save(fields) {
  const sent = draft;
  if (await act("label", fields)) saved = sent;
}

function choose(name) {
  if (isBusy) return;
  if (isTagging) return draft.entities.assign(name);
  if (!isSeveral) return save({ labels: [name] });
  const others = draft.names.filter((other) => other !== name);
  draft.names = draft.names.includes(name) ? others : [...others, name];
  drawChoices();
}

export function undo(isShown) {
  if (isShown && draft?.entities?.earlier.length) draft.entities.undo();
  else act("undo");
}

export function handleKey(event) {
  return Boolean(state.current && draft.entities?.handleKey(event));
}

function startDraft({ text }) {
  // One with a class that has been renamed or merged since would bring the old name back.
  const known = state.classes.map(({ name }) => name);
  const isCurrent = (other) => other?.text === text && other.known.every((n) => known.includes(n));
  if (isCurrent(draft)) return;
  const entities = isTagging ? new Entities(state.current, drawChoices) : null;
  draft = isCurrent(saved) ? saved : { text, known, names: [], entities };
  if (!isTagging) byId("text").replaceChildren(text);
  byId("text").scrollTop = 0;
  scrollTo(0, 0); // on a small screen, the choice may have been far below the text
  closeSearch();
}

export function drawText() {
  const { current, skipped } = state;
  byId("work").hidden = !current;
  byId("done").hidden = Boolean(current);
  byId("unskip").hidden = !skipped;
  byId("unskip").lastChild.textContent = `Bring back ${counted(skipped, "skipped text")}`;
  if (!current) return;
  byId("row").textContent = `Row ${current.row}`;
  byId("random").hidden = !current.random;
  byId("text").classList.toggle("words", isTagging);
  startDraft(current);
  drawChoices();
}

function drawChoices() {
  if (isTagging) drawEntities();
  else {
    byId("several").ariaPressed = isSeveral;
    byId("save").hidden = !isSeveral;
    byId("save").disabled = !draft.names.length;
    byId("save").lastChild.textContent = `Save ${counted(draft.names.length, "label")}`;
  }
  if (isSearching()) return;
  const all = names();
  const shown = all.filter((name, at) => at < KEYS || draft.names.includes(name));
  byId("choices").role = "group";
  byId("choices").replaceChildren(...shown.map(choice));
  const isRanked = !isTagging && state.current.suggestions.length;
  const order = isRanked ? "Likeliest first" : "In alphabetical order";
  const more = all.length > shown.length ? `; search for ${all.length - shown.length} more` : "";
  const none = `No ${isTagging ? "types" : "classes"} yet. Press N to name the first.`;
  byId("order").textContent = all.length ? order + more : none;
  byId("order").hidden = isTagging && all.length > 0 && !more;
}

function choice(name, at) {
  const parts = name.split(/(?<=_)/).flatMap((part) => [part, make("wbr")]);
  const button = make("button", { onclick: () => choose(name) }, make("bdi", {}, ...parts));
  if (isTagging) {
    button.prepend(make("span", { className: "swatch" }));
    button.style.setProperty("--hue", hueOf(name));
  }
  if (at < KEYS) {
    button.prepend(make("kbd", {}, at + 1));
    button.dataset.key = at + 1;
  }
  if (isSeveral) button.ariaPressed = draft.names.includes(name);
  return button;
}

function drawEntities() {
  const { entities } = draft;
  const [count, suggestions] = [entities.spans.length, entities.suggestions.length];
  entities.draw();
  const what = count ? counted(count, "entity", "entities") : "with no entity";
  const left = suggestions ? `, without ${counted(suggestions, "suggestion", "suggestions")}` : "";
  byId("save").lastChild.textContent = `Save ${what}${left}`;
  byId("accept").hidden = byId("accept-all").hidden = !suggestions;
  byId("accept").disabled = !entities.touched.some((mark) => mark.isSuggested);
  byId("remove").disabled = !entities.touched.length;
  byId("undo").disabled = !state.last && !entities.earlier.length;
}

const search = (isNew) => !isBusy && openSearch(names(), isNew, choose, drawChoices);
const clicks = {
  save: () => save(isTagging ? { spans: draft.entities.spans } : { labels: draft.names }),
  accept: () => draft.entities.accept(draft.entities.touched),
  "accept-all": () => draft.entities.accept(draft.entities.marks),
  remove: () => draft.entities.change(draft.entities.touched, []),
  find: () => search(false),
  new: () => search(true),
  nothing: () => save({ labels: [] }),
  skip: () => act("skip"),
  unskip: () => act("unskip"),
  several: () => {
    isSeveral = !isSeveral;
    draft.names = [];
    drawChoices();
  },
};
for (const [id, click] of Object.entries(clicks)) byId(id)?.addEventListener("click", click);
