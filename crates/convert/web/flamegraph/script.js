// Zoom and search for a flame graph in SVG.

import { fit } from "#labels";

/** @typedef {{ element: Element, name: string, label: string, y: number, start: number, end: number }} Box */

/** The width in pixels that has room for a few letters. */
const LABELLED = 24;
/** Places are rounded percentages. */
const SLACK = 1e-5;
/** The usual width of a letter, in pixels. */
const LETTER = 6.5;
/** Measuring thousands of labels would make zooming slow. */
const pen = { measureText: (/** @type {string} */ text) => ({ width: text.length * LETTER }) };

const details = /** @type {Element} */ (document.getElementById("details"));
const search = /** @type {Element} */ (document.getElementById("search"));
const subtitle = details.textContent;

/** @type {Box[]} */
const boxes = Array.from(document.querySelectorAll("#frames > svg"), (element) => {
  const number = (/** @type {string} */ name) => parseFloat(element.getAttribute(name) ?? "");
  const [name] = (element.firstChild?.textContent ?? "").split("\n");
  const label = element.lastChild?.textContent ?? "";
  return {
    element,
    name,
    label,
    y: number("y"),
    start: number("x"),
    end: number("x") + number("width"),
  };
});
const byElement = new Map(boxes.map((box) => [box.element, box]));
const everything = { y: 0, start: 0, end: 100 };
let focus = everything;

/** @param {typeof everything} box */
function zoom(box) {
  focus = box;
  const scale = 100 / (box.end - box.start);
  for (const { element, label, y, start, end } of boxes) {
    const [left, right] = [Math.max(start, box.start), Math.min(end, box.end)];
    const width = (right - left) * scale;
    if (element.classList.toggle("outside", right - left < SLACK)) continue;
    element.classList.toggle("above", y < box.y);
    const pixels = (width / 100) * innerWidth;
    const isNarrow = element.classList.toggle("narrow", pixels < LABELLED);
    if (!isNarrow) element.lastElementChild?.replaceChildren(fit(pen, label, pixels));
    element.setAttribute("x", `${(left - box.start) * scale}%`);
    element.setAttribute("width", `${width}%`);
  }
}

/** @param {string} text */
function find(text) {
  const wanted = text.toLowerCase();
  const matches = boxes.filter(({ element, name }) =>
    element.classList.toggle("match", wanted !== "" && name.toLowerCase().includes(wanted)),
  );
  // A match under another one adds nothing.
  let [covered, reached] = [0, 0];
  for (const { start, end } of matches.sort((a, b) => a.start - b.start)) {
    covered += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  search.textContent = text ? `“${text}”: ${covered.toFixed(1)}% of the width` : "Search ( / )";
}

function ask() {
  find(prompt("Highlight the functions whose names hold:") ?? "");
}

/** @param {Event} event */
function boxAt(event) {
  const element = event.target instanceof Element && event.target.closest("#frames > svg");
  return element ? byElement.get(element) : undefined;
}

addEventListener("click", (event) => {
  if (event.target === search) ask();
  else zoom(boxAt(event) ?? everything);
});
addEventListener("mouseover", (event) => {
  const title = boxAt(event)?.element.firstChild?.textContent;
  details.textContent = title?.split("\n").reverse().join(" in ") ?? subtitle;
});
addEventListener("keydown", (event) => {
  if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    find("");
    zoom(everything);
  }
});
addEventListener("resize", () => zoom(focus));

document.documentElement.setAttribute("width", "100%");
find("");
zoom(everything);
