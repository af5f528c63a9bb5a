// Renaming, merging, adding and removing classes.
import { byId, counted, isTagging, make } from "./dom.js";
import { act, state } from "./server.js";

export function drawClasses() {
  const names = state.classes.map(({ name }) => make("option", { value: name }));
  const suggestions = make("datalist", { id: "names" }, ...names);
  byId("class-list").replaceChildren(suggestions, ...state.classes.map(line));
}

function line({ name, count }) {
  const input = make("input", { value: name, dir: "auto", ariaLabel: `Name of ${name}` });
  input.setAttribute("list", "names");
  const button = make("button");
  const update = () => {
    const typed = input.value.trim().toLowerCase();
    const isOther = (other) => other.name !== name && other.name.toLowerCase() === typed;
    const isSame = input.value === name;
    button.textContent = isSame ? "Remove" : state.classes.some(isOther) ? "Merge" : "Rename";
    button.hidden = isSame && count > 0;
    button.type = isSame ? "button" : "submit"; // Enter never removes
  };
  update();
  input.oninput = update;
  button.onclick = () => {
    if (button.type === "button") act("remove", { name });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value !== name) act("rename", { name, to: input.value });
  };
  const size = isTagging ? counted(count, "entity", "entities") : counted(count, "text");
  return make("form", { onsubmit }, input, make("span", { className: "note" }, size), button);
}

byId("add").onsubmit = async (event) => {
  event.preventDefault();
  const input = event.target.querySelector("input");
  if (await act("add", { name: input.value })) input.value = "";
};
