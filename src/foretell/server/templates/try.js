// Users' text only ever becomes text nodes.
const [form, answer, details] = ["form", "#answer", "details"].map((selector) => document.querySelector(selector));
const MAX_BARS = 10;
const CAUTIONS = {
  shortened: "This is too long for the model, which read only part of it.",
  unknown: "The model knows none of these words, so its answer means little.",
};
let latest = 0;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  for (const child of children) node.append(child);
  return node;
}

const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

function bars(probabilities) {
  const rows = probabilities.sort((a, b) => b[1] - a[1]).slice(0, MAX_BARS).map(([name, probability]) => {
    const bar = element("div", "bar");
    bar.style.width = percent(probability);
    return element("tr", "", ...[name, bar, percent(probability)].map((cell) => element("td", "", cell)));
  });
  return element("table", "", ...rows);
}

function tagged(text, { tokens, labels, entities }) {
  const line = element("p", "tagged");
  line.dir = "auto";
  if (!entities) {
    tokens.forEach((token, index) => line.append(element("ruby", "", token, element("rt", "", labels[index] ?? "unsure"))));
    return line;
  }
  const characters = Array.from(text); // offsets count code points
  const waiting = [...entities].reverse(); // each comes before those that it contains
  const crossing = []; // marks cannot cross, so these are repeated after the text
  const mark = ({ label, confidence }, pieces) =>
    element("mark", "", ...pieces, element("small", "", `${label} ${percent(confidence)}`));

  function* pieces(start, end) {
    while (waiting.length && waiting.at(-1).start < end) {
      const entity = waiting.pop();
      if (entity.end > end) {
        crossing.push(" + ", mark(entity, [entity.text]));
        continue;
      }
      yield characters.slice(start, entity.start).join("");
      yield mark(entity, pieces(entity.start, entity.end));
      start = entity.end;
    }
    yield characters.slice(start, end).join("");
  }

  for (const piece of pieces(0, characters.length)) line.append(piece);
  line.append(...crossing);
  return line;
}

// Why no label was given. A fitted score can be low although one class is far ahead.
function reason({ score, probabilities }) {
  const [likeliest] = Object.entries(probabilities).reduce((a, b) => (b[1] > a[1] ? b : a));
  if (THRESHOLD.no_class?.includes(likeliest)) {
    return element("p", "reason", `The likeliest class is “${likeliest}”, which stands for no class.`);
  }
  const whose = THRESHOLD.stored ? "the model's stored threshold" : "this server's threshold";
  const text = THRESHOLD.fitted
    ? `This text scores ${+score.toFixed(4)}, below ${whose} of ${THRESHOLD.value}. ` +
      "The score estimates whether the answer is right. The bars only compare the classes, " +
      "so one can be high for a text that fits none of them."
    : `No probability reaches ${whose} of ${+(100 * THRESHOLD.value).toFixed(2)}%.`;
  return element("p", "reason", text);
}

function shown(record, result) {
  const verdict = (text) => element("p", "verdict", text);
  if (result.tokens?.length === 0) return [verdict("No text")];
  if (result.entities?.length === 0) return [verdict("No entities found"), tagged(record.text, result)];
  if (result.tokens) return [tagged(record.text, result)];
  if ("value" in result) return [verdict(result.value === null ? "No text" : +result.value.toPrecision(6))];
  const options = Array.isArray(result.probabilities) ? record.choices : null;
  const probabilities = options?.map((option, index) => [option, result.probabilities[index]]) ?? Object.entries(result.probabilities);
  if (!probabilities.length) return [verdict("No text")];
  if (result.labels?.length === 0) return [verdict("No label"), reason(result), bars(probabilities)];
  if (result.label === null) return [verdict("Unsure"), reason(result), bars(probabilities)];
  const label = result.labels?.join(", ") ?? options?.[result.label] ?? result.label;
  return [verdict(label), bars(probabilities)];
}

const cautions = (result) => Object.keys(CAUTIONS).filter((key) => result[key]).map((key) => element("p", "error", CAUTIONS[key]));

const valueOf = (field) => ("list" in field.dataset ? field.value.split("\n").filter((line) => line.trim()) : field.value);

form.onsubmit = async (event) => {
  event.preventDefault();
  const record = Object.fromEntries([...form.querySelectorAll("[data-name]")].map((field) => [field.dataset.name, valueOf(field)]));
  const turn = ++latest;
  answer.replaceChildren(element("p", "note", "Working…"));
  answer.classList.remove("stale");
  details.hidden = true;
  let nodes, reply;
  try {
    // The second lets the request pass behind a proxy, where the Origin is not the Host.
    const headers = { "Content-Type": "application/json", "X-Requested-With": "fetch" };
    const response = await fetch("predict", { method: "POST", headers, body: JSON.stringify({ texts: [record] }) });
    reply = await response.json();
    nodes = response.ok ? [...cautions(reply[0]), ...shown(record, reply[0])] : [element("p", "error", reply.detail)];
  } catch {
    nodes = [element("p", "error", "The server did not answer. Is it still running?")];
  }
  if (turn !== latest) return;
  answer.replaceChildren(...nodes);
  details.hidden = !reply;
  details.lastElementChild.textContent = JSON.stringify(reply, null, 2);
};

form.oninput = () => answer.classList.add("stale");

form.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
