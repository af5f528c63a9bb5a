// The learning curve, and the commands that end the job.
import { byId, counted, isTagging, make } from "./dom.js";
import { get, say, state } from "./server.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [320, 190, 38, 14, 10, 36];
const PAUSE = 400; // ms after a label, so that quick keys do not wait for the curve
const percent = (share) => `${Math.round(100 * share)}%`;
let timer, drawn, commands;

export function loadProgress(isAtOnce) {
  const { version } = state;
  if (version === drawn && !isAtOnce) return;
  if (isAtOnce) drawSteps({ commands: [], notes: [] }); // the earlier ones may no longer hold
  clearTimeout(timer);
  const load = async () => {
    const progress = await get("progress");
    if (!progress || version !== state.version) return;
    drawn = version;
    for (const place of document.querySelectorAll(".curve")) {
      place.replaceChildren(...curve(progress.curve));
    }
    drawSteps(progress);
  };
  timer = setTimeout(load, isAtOnce || !drawn ? 0 : PAUSE);
}

function drawSteps(progress) {
  commands = progress.commands;
  byId("train-count").textContent = counted(state.train, "row");
  byId("test-count").textContent = counted(state.test, "row");
  byId("steps").hidden = !commands.length;
  // A line breaks between words, and not after the dash of a flag.
  const words = (line) => line.split(/(?<= )/).map((word) => make("code", {}, word));
  byId("commands").replaceChildren(...commands.map((line) => make("span", {}, ...words(line))));
  byId("notes").replaceChildren(...progress.notes.map((note) => make("li", {}, note)));
}

function curve(points) {
  const metric = isTagging ? "Entity F1" : "Accuracy";
  const note = (text) => make("p", { className: "note" }, text);
  if (!points.length) {
    const soon = "One text in five is drawn at random. A quick model's score on those will stand here.";
    return [make("h3", {}, metric), note(soon)];
  }
  const { value, interval } = points.at(-1);
  const range = `95% interval: ${percent(interval[0])} to ${percent(interval[1])}`;
  return [
    make("h3", {}, `${metric} on ${counted(state.test, "random row")}`),
    make("p", { className: "figure" }, make("b", {}, percent(value)), range),
    plot(points, metric),
    note(
      "Once the line is flat and the band is narrow, more labels add little. " +
        "This is a quick model's score; a trained one often does better.",
    ),
  ];
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function plot(points, metric) {
  const last = points.at(-1);
  const steps = [1, 10, 100, 1000, 10000].flatMap((power) => [power, 2 * power, 5 * power]);
  const step = steps.find((size) => 5 * size >= last.labels);
  const count = Math.ceil(last.labels / step);
  const x = (labels) => LEFT + ((WIDTH - LEFT - RIGHT) * labels) / (count * step);
  const y = (share) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - share);
  const path = (pick) => points.map((point) => `${x(point.labels)},${y(pick(point))}`);
  const band = [...path(({ interval }) => interval[0]), ...path(({ interval }) => interval[1]).reverse()];
  const text = (left, top, anchor, words) => shape("text", { x: left, y: top, "text-anchor": anchor }, words);
  const rules = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    shape("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(share), y2: y(share) }),
    text(LEFT - 6, y(share) + 4, "end", percent(share)),
  ]);
  const ticks = Array.from({ length: count + 1 }, (_, at) => text(x(at * step), y(0) + 15, "middle", at * step));
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${metric} by the number of labels` },
    ...rules,
    ...ticks,
    text(x((count * step) / 2), HEIGHT - 4, "middle", "labels to train on"),
    shape("polygon", { class: "band", points: band.join(" ") }),
    shape("polyline", { class: "line", points: path(({ value }) => value).join(" ") }),
    shape("circle", { cx: x(last.labels), cy: y(last.value), r: 3.5 }),
  );
}

byId("copy").onclick = async () => {
  await navigator.clipboard.writeText(commands.join("\n") + "\n");
  say("Copied.");
};
