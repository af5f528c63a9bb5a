// The attention viewer. A map is one head's weights, row by row, each a byte of 255 * sqrt(weight).
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("attention").textContent);
const tokens = spelledOut(data.tokens);
const size = tokens.length;
const [layerMenu, headMenu, directionMenu] = ["layer", "head", "direction"].map(byId);
const MAX_LINKS = 5;
const MAX_LABELS = 40;
const LONG_TEXT = 100; // more tokens than this are set small, and may scroll

let maps = []; // of the layer on show
let kept = Math.min(size - 1, LONG_TEXT); // the token to go back to when the pointer leaves

// Text only ever enters the page through `append`, which never reads it as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Write out each character that no font here has, which would look like any other such box.
function spelledOut(labels) {
  const context = new OffscreenCanvas(32, 32).getContext("2d", { willReadFrequently: true });
  context.font = `16px ${getComputedStyle(byId("text")).fontFamily}`;
  const drawn = (character) => {
    context.clearRect(0, 0, 32, 32);
    context.fillText(character, 8, 22);
    return String.fromCharCode(...context.getImageData(0, 0, 32, 32).data);
  };
  const box = drawn("\u{10ffff}"); // never to be a character
  const code = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  const lacking = (character) => drawn(character) === box && box !== drawn("a");
  return labels.map((label) => label.replace(/\P{ASCII}/gu, (char) => (lacking(char) ? code(char) : char)));
}

const palette = Array.from({ length: 256 }, (_, byte) => {
  const along = (byte / 256) * (data.colours.length - 1);
  const [from, to] = data.colours.slice(Math.floor(along));
  const channel = (colour, at) => parseInt(colour.slice(at, at + 2), 16);
  const mixed = (at) => channel(from, at) + (channel(to, at) - channel(from, at)) * (along % 1);
  return Uint8ClampedArray.of(mixed(1), mixed(3), mixed(5), 255);
});

function percent(byte) {
  const share = 100 * (byte / 255) ** 2;
  return share < 0.1 ? "<0.1%" : `${share.toFixed(share < 10 ? 1 : 0)}%`;
}

async function unpack(layer) {
  const packed = atob(layer);
  const bytes = new Uint8Array(packed.length).map((_, at) => packed.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  return Array.from(headMenu, (_, head) => new Uint8Array(buffer, head * size ** 2, size ** 2));
}

// Where cells share a pixel, the largest weight wins: a mean would wash out thin lines.
function paint(canvas, map) {
  const side = Math.min(size, Math.floor(canvas.clientWidth * devicePixelRatio) || size);
  const pixelOf = Int32Array.from(tokens, (_, at) => (at * side) / size);
  const peaks = new Uint8Array(side * side);
  for (let query = 0; query < size; query++) {
    for (let key = 0; key < size; key++) {
      const pixel = pixelOf[query] * side + pixelOf[key];
      peaks[pixel] = Math.max(peaks[pixel], map[query * size + key]);
    }
  }
  const image = new ImageData(side, side);
  peaks.forEach((byte, pixel) => image.data.set(palette[byte], 4 * pixel));
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(image, 0, 0);
}

async function showLayer() {
  const layer = layerMenu.selectedIndex;
  byId("viewer").ariaBusy = true;
  const unpacked = await unpack(data.layers[layer]);
  if (layer !== layerMenu.selectedIndex) return; // a later choice has overtaken this one
  maps = unpacked;
  thumbnails.forEach((button, head) => paint(button.firstChild, maps[head]));
  showHead();
  byId("viewer").ariaBusy = false;
}

function showHead() {
  if (!maps.length) return;
  thumbnails.forEach((button, head) => (button.ariaPressed = head === headMenu.selectedIndex));
  labelAxes();
  paint(byId("map"), maps[headMenu.selectedIndex]);
  showToken(kept);
}

// Label every token if there is room. If not, label some, and say where each one stands.
function labelAxes() {
  const room = Math.min(MAX_LABELS, byId("chart").clientWidth / 14 || MAX_LABELS);
  const step = Math.ceil(size / room);
  for (const axis of [byId("queries"), byId("keys")]) {
    axis.replaceChildren();
    for (let at = 0; at < size; at += step) {
      const style = `--at: ${(100 * (at + 0.5)) / size}%`;
      const label = element("bdi", {}, tokens[at]);
      axis.append(element("div", { style }, label, step > 1 ? ` ${at}` : ""));
    }
  }
}

// Shade the text by one token's row or column. With a `partner`, single out that one cell.
function showToken(token, partner) {
  if (!maps.length) return;
  const map = maps[headMenu.selectedIndex];
  const bytes = chips.map((_, other) => {
    const [query, key] = oriented(token, other);
    return map[query * size + key];
  });
  chips.forEach((chip, at) => {
    chip.style.background = `rgb(${palette[bytes[at]].slice(0, 3)})`;
    chip.style.color = bytes[at] > 140 ? "white" : "";
    chip.ariaSelected = at === token;
    chip.classList.toggle("partner", at === partner);
  });
  const [query, key] = oriented(token, partner);
  for (const [bar, edge, at] of [["row", "top", query], ["column", "left", key]]) {
    byId(bar).hidden = at === undefined;
    byId(bar).style[edge] = `${(100 * at) / size}%`;
  }

  const ranked = [...bytes.keys()].filter((at) => bytes[at]).sort((a, b) => bytes[b] - bytes[a]);
  const others = partner === undefined ? ranked.slice(0, MAX_LINKS) : [partner];
  const named = (at) => [element("bdi", {}, tokens[at]), element("small", {}, ` at ${at}`)];
  byId("readout").replaceChildren(
    element("div", {}, ...named(token), ` ${directionMenu.selectedOptions[0].text}`),
    ...others.map((at) => element("div", {}, element("b", {}, percent(bytes[at])), ...named(at))),
  );
  const linked = others.filter((at) => at !== token && bytes[at]);
  byId("links").replaceChildren(...linked.map((at) => arc(chips[token], chips[at], bytes[at])));
}

// Turns (token, other) into (query, key), and back.
function oriented(first, second) {
  return directionMenu.value === "row" ? [first, second] : [second, first];
}

function arc(from, to, byte) {
  const top = (chip) => [chip.offsetLeft + chip.offsetWidth / 2, chip.offsetTop];
  const [[x1, y1], [x2, y2]] = [top(from), top(to)];
  const peak = Math.min(y1, y2) - Math.min(40, 12 + Math.abs(x2 - x1) / 8);
  const path = document.createElementNS(byId("links").namespaceURI, "path");
  path.setAttribute("d", `M ${x1} ${y1} Q ${(x1 + x2) / 2} ${peak} ${x2} ${y2}`);
  path.setAttribute("stroke-width", 0.5 + 5 * (byte / 255) ** 2);
  return path;
}

function keep(token) {
  kept = Math.max(0, Math.min(size - 1, token));
  byId("text").setAttribute("aria-activedescendant", chips[kept].id);
  showToken(kept);
}

function cellUnder({ clientX, clientY }) {
  const { left, top, width, height } = byId("cells").getBoundingClientRect();
  const index = (share) => Math.max(0, Math.min(size - 1, Math.floor(share * size)));
  return oriented(index((clientY - top) / height), index((clientX - left) / width));
}

const chips = tokens.map((token, at) => {
  const handlers = { onpointerenter: () => showToken(at), onclick: () => keep(at) };
  const properties = { id: `token-${at}`, className: "token", role: "option", ...handlers };
  return element("bdi", properties, token);
});
const thumbnails = Array.from(headMenu, ({ text }, head) => {
  const onclick = () => {
    headMenu.selectedIndex = head;
    showHead();
  };
  return element("button", { onclick }, element("canvas", {}), `head ${text}`);
});

byId("text").append(...chips);
byId("text").classList.toggle("long", size > LONG_TEXT);
byId("heads").append(...(thumbnails.length > 1 ? thumbnails : []));
byId("cells").style.setProperty("--cell", `${100 / size}%`);

layerMenu.onchange = showLayer;
headMenu.onchange = directionMenu.onchange = window.onresize = showHead;
byId("cells").onpointermove = (event) => showToken(...cellUnder(event));
byId("cells").onclick = (event) => keep(cellUnder(event)[0]);
byId("cells").onpointerleave = byId("text").onpointerleave = () => showToken(kept);
byId("text").onkeydown = (event) => {
  const next = { ArrowLeft: kept - 1, ArrowRight: kept + 1, Home: 0, End: size - 1 }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  keep(next);
  chips[kept].scrollIntoView({ block: "nearest" });
};

// In a notebook, the frame around this page takes its height.
new ResizeObserver(() => {
  if (window.frameElement) frameElement.style.height = `${document.body.offsetHeight + 1}px`;
}).observe(document.body);

// After Back, the browser restores the menus without a change event, just before this one.
window.onpageshow = showLayer;
