// Marking entities in one text. A mark is {first, last, type, isSuggested}, counted in words.
import { byId, make } from "./dom.js";

const hues = new Map();

// Each step of the golden angle lands far from the hues so far.
export function hueOf(name) {
  if (!hues.has(name)) hues.set(name, (40 + 137.5 * hues.size) % 360);
  return hues.get(name);
}

export class Entities {
  constructor({ text, words, suggestions }, redraw) {
    // The server counts code points, where a string here counts an emoji as two.
    this.characters = [...text];
    this.words = words;
    this.redraw = redraw;
    this.marks = suggestions.map(([start, end, type]) => ({
      first: words.findIndex((word) => word[0] === start),
      last: words.findIndex((word) => word[1] > end - 1),
      type,
      isSuggested: true,
    }));
    this.earlier = [];
    this.anchor = this.cursor = 0;
    this.selectSuggestion(0);
  }

  get range() {
    return [Math.min(this.anchor, this.cursor), Math.max(this.anchor, this.cursor)];
  }

  get touched() {
    const [first, last] = this.range;
    return this.marks.filter((mark) => mark.first <= last && mark.last >= first);
  }

  get suggestions() {
    return this.marks.filter((mark) => mark.isSuggested);
  }

  get spans() {
    const chosen = this.marks.filter((mark) => !mark.isSuggested);
    return chosen.map(({ first, last, type }) => [this.words[first][0], this.words[last][1], type]);
  }

  selectSuggestion(from) {
    const next = this.suggestions.find((mark) => mark.first >= from);
    if (next) [this.anchor, this.cursor] = [next.first, next.last];
  }

  change(removed, added) {
    if (!removed.length && !added.length) return;
    this.earlier.push({ marks: this.marks, anchor: this.anchor, cursor: this.cursor });
    const kept = this.marks.filter((mark) => !removed.includes(mark));
    this.marks = [...kept, ...added].sort((one, other) => one.first - other.first);
    const after = this.range[1] + 1;
    this.anchor = this.cursor = Math.min(after, this.words.length - 1);
    if (removed.some((mark) => mark.isSuggested)) this.selectSuggestion(after);
    this.isTapped = false;
    this.redraw();
  }

  assign(type) {
    const [first, last] = this.range;
    this.change(this.touched, [{ first, last, type, isSuggested: false }]);
  }

  accept(marks) {
    const suggestions = marks.filter((mark) => mark.isSuggested);
    this.change(suggestions, suggestions.map((mark) => ({ ...mark, isSuggested: false })));
  }

  undo() {
    Object.assign(this, this.earlier.pop());
    this.redraw();
  }

  move(to, extend) {
    this.cursor = Math.max(0, Math.min(to, this.words.length - 1));
    if (!extend) this.anchor = this.cursor;
    this.redraw();
  }

  // Return whether the key was one of ours.
  handleKey({ key, shiftKey }) {
    const forward = getComputedStyle(byId("text")).direction === "rtl" ? -1 : 1;
    const places = {
      ArrowRight: () => this.cursor + forward,
      ArrowLeft: () => this.cursor - forward,
      ArrowDown: () => this.onNextLine(1),
      ArrowUp: () => this.onNextLine(-1),
      Home: () => 0,
      End: () => Infinity,
    };
    if (key in places) this.move(places[key](), shiftKey);
    else if (key === "Delete" || key === "Backspace") this.change(this.touched, []);
    else return false;
    return true;
  }

  onNextLine(direction) {
    const boxes = [...byId("text").querySelectorAll(".word")].map((w) => w.getClientRects()[0]);
    const here = boxes[this.cursor];
    const distance = ({ top, left }) => {
      const down = (top - here.top) * direction;
      return down < here.height / 2 ? Infinity : 100 * down + Math.abs(left - here.left);
    };
    const nearest = (best, box, at) => (distance(box) < distance(boxes[best]) ? at : best);
    return boxes.reduce(nearest, this.cursor);
  }

  draw() {
    const text = byId("text");
    // Elements stay while only the selection changes, or a drag would lose its target.
    if (text.marks !== this.marks) text.replaceChildren(...this.pieces());
    text.marks = this.marks;
    const [first, last] = this.range;
    for (const piece of text.querySelectorAll(".word, .gap")) {
      const isInside = piece.at >= first + piece.matches(".gap") && piece.at <= last;
      piece.classList.toggle("selected", isInside);
    }
    text.querySelectorAll(".word")[this.cursor]?.scrollIntoView({ block: "nearest" });
  }

  pieces() {
    const slice = (start, end) => this.characters.slice(start, end).join("");
    const pieces = [];
    let marked = null;
    this.words.forEach(([start, end], at) => {
      const gap = make("span", { className: "gap", at }, slice(this.words[at - 1]?.[1] ?? 0, start));
      const word = make("span", { className: "word", at }, slice(start, end));
      word.onpointerdown = (event) => this.press(at, event);
      word.onmouseenter = (event) => event.buttons === 1 && this.move(at, true);
      const mark = this.marks.find(({ first, last }) => first <= at && at <= last);
      if (!mark) return pieces.push(gap, word);
      if (mark.first === at) pieces.push(gap, (marked = make("mark", {}, word)));
      else marked.append(gap, word);
      if (mark.last === at) this.finish(marked, mark);
    });
    return pieces;
  }

  // With a finger, one tap starts a selection and the next ends it.
  press(at, { shiftKey, pointerType }) {
    const extend = shiftKey || this.isTapped;
    this.isTapped = pointerType === "touch" && !extend;
    this.move(at, extend);
  }

  finish(element, mark) {
    const button = (sign, ariaLabel, onclick) =>
      make("button", { ariaLabel, title: ariaLabel, onclick, tabIndex: -1 }, sign);
    element.className = mark.isSuggested ? "suggested" : "";
    element.style.setProperty("--hue", hueOf(mark.type));
    const end = make("span", { className: "type" }, make("small", { dir: "auto" }, mark.type));
    if (mark.isSuggested) end.append(button("✓", "Accept", () => this.accept([mark])));
    end.append(button("×", "Remove", () => this.change([mark], [])));
    element.append(end);
  }
}
