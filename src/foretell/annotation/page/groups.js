// The first screen: groups of like texts.
import { byId, counted, isTagging, make } from "./dom.js";
import { act, get, state } from "./server.js";

export function drawChips() {
  const chips = state.classes.map(({ name }) => make("li", { dir: "auto" }, name));
  byId("chips").replaceChildren(...chips);
}

export async function loadGroups() {
  const isExact = state.all_read;
  const groups = await get("groups");
  if (!groups) return;
  byId("estimated").hidden = isExact;
  byId("group-list").replaceChildren(...groups.map((group) => card(group, groups[0].size)));
}

function card({ size, words, examples }, largest) {
  const title = make("bdi", {}, words.join(", ") || "mixed");
  const bar = make("div", { className: "bar" });
  bar.style.width = `${(100 * size) / largest}%`;
  const prompt = `Name a ${isTagging ? "type of entity" : "class"}, and press Enter`;
  const input = make("input", { dir: "auto", placeholder: prompt, ariaLabel: prompt });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await act("add", { name: input.value })) input.value = "";
  };
  return make(
    "form",
    { className: "group", onsubmit },
    make("h3", {}, title, make("small", {}, counted(size, "row"))),
    bar,
    make("ul", {}, ...examples.map((text) => make("li", { dir: "auto" }, text))),
    input,
  );
}
