// Draws, zooms and searches a flame graph in SVG.

import { fit } from "#labels";
import { asPattern } from "#pattern";
import { unpack } from "#unpack";

/**
 * @typedef {object} Data The last four have an entry for each box, in depth-first order.
 * @property {boolean} estimated
 * @property {[full: string, short: string][]} names
 * @property {({ note: string, fill: string } | null)[]} looks None if the box is left out.
 * @property {[name: number, share: number][]} totals Only if boxes that are left out have no entry.
 * @property {number[]} depth
 * @property {number[]} width A share of the whole.
 * @property {number[]} name
 * @property {number[]} look
 */

const [HEADER, ROW] = [64, 18];
/** The widths in pixels that can be seen, and that have room for a few letters. */
const [VISIBLE, LABELLED] = [0.5, 24];

const picture = document.documentElement;
const [frames, header, title, details, search] = /** @type {SVGTextElement[]} */ (
  ["frames", "header", "title", "details", "search"].map((id) => document.querySelector(`#${id}`))
);
const [command, subtitle] = [title.textContent, details.textContent];

const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (
  new OffscreenCanvas(1, 1).getContext("2d")
);
pen.font = `12px ${getComputedStyle(details).fontFamily}`;

/** @type {Data} */
let data;
/** @type {number[]} */
let starts = [];
/** The box that fills the width, or -1. */
let zoomed = -1;
let query = "";
/** Whether each name matches it. @type {boolean[]} */
let matches = [];
/** @type {WeakMap<Element, number>} */
const boxOf = new WeakMap();

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function create(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @type {(box: number, x: number, width: number) => Element} */
function drawBox(box, x, width) {
  const { note, fill } = data.looks[data.look[box]] ?? { note: "", fill: "" };
  const [name, short] = data.names[data.name[box]];
  const isAbove = zoomed >= 0 && data.depth[box] < data.depth[zoomed];
  const className = `${isAbove ? "above" : ""} ${matches[data.name[box]] ? "match" : ""}`;
  const place = { x, y: data.depth[box] * ROW, width, height: ROW - 1, class: className };
  const tooltip = create("title", {}, `${name}\n${note}`);
  const element =
    width < LABELLED
      ? create("rect", { ...place, fill }, tooltip)
      : create(
          "svg",
          place,
          tooltip,
          create("rect", { width: "100%", height: "100%", fill }),
          create("text", { x: 4, y: 13 }, fit(pen, short, width - 6)),
        );
  boxOf.set(element, box);
  return element;
}

function draw() {
  const room = 0.98 * picture.getBoundingClientRect().width;
  const [from, scale] = zoomed < 0 ? [0, room] : [starts[zoomed], room / data.width[zoomed]];
  const drawing = document.createDocumentFragment();
  /** Where the last box of each row ends. @type {number[]} */
  const reached = [];
  data.depth.forEach((depth, box) => {
    const left = Math.max(0, (starts[box] - from) * scale);
    const width = Math.min(room, (starts[box] + data.width[box] - from) * scale) - left;
    const isDrawn = width >= VISIBLE && data.looks[data.look[box]];
    // A match is shown however thin it is, but a pixel has room for only one.
    const isFound = matches[data.name[box]] && width > 0 && left >= (reached[depth] ?? 0);
    if (!isDrawn && !isFound) return;
    const shown = isDrawn ? width : Math.max(1, width);
    reached[depth] = left + shown;
    drawing.append(drawBox(box, left, shown));
  });
  frames.replaceChildren(drawing);
  frames.classList.toggle("searched", query !== "");
  picture.setAttribute("height", String(HEADER + ROW * (reached.length + 1)));
  search.textContent = query ? `“${cut(query, 32)}”: ${found()}` : "Search ( / )";
  write(title, command, room - search.getComputedTextLength() - 16);
}

/** @type {(text: string, length: number) => string} */
const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** @type {(element: SVGTextElement, text: string, room: number) => void} */
function write(element, text, room) {
  element.textContent = text;
  while (element.textContent.length > 1 && element.getComputedTextLength() > room)
    element.textContent = cut(text, element.textContent.length - 1);
}

/** The share of all stacks that have a match. */
function found() {
  let [sum, outermost] = [0, Infinity];
  data.depth.forEach((depth, box) => {
    if (depth > outermost) return;
    outermost = matches[data.name[box]] ? depth : Infinity;
    if (outermost === depth) sum += 100 * data.width[box];
  });
  const totals = data.totals.filter(([name]) => matches[name]).map(([, share]) => 100 * share);
  // Nothing then tells how many of the stacks that were left out have several matches.
  const least = totals.reduce((a, b) => Math.max(a, b), sum);
  const most = Math.max(
    least,
    Math.min(
      100,
      totals.reduce((a, b) => a + b, 0),
    ),
  );
  if (most === 0) return "no match";
  const range = new Set(
    [least, most].map((it) => (it < 0.05 ? "under 0.1%" : `${it.toFixed(1)}%`)),
  );
  return `${[...range].join(" to ")} of the total${data.estimated ? " (estimated)" : ""}`;
}

/** @param {string} text */
function find(text) {
  const pattern = asPattern(text);
  query = text.trim();
  matches = pattern ? data.names.map((names) => names.some((name) => pattern.test(name))) : [];
  draw();
}

function ask() {
  find(prompt("Search for text, or for a /regular expression/", query) ?? query);
}

/** @param {Event} event */
function boxAt({ target }) {
  const element = target instanceof Element && target.closest("#frames > *");
  return (element ? boxOf.get(element) : undefined) ?? -1;
}

function listen() {
  addEventListener("click", (event) => {
    if (event.target === search) return ask();
    zoomed = boxAt(event);
    draw();
  });
  addEventListener("mouseover", (event) => {
    const box = boxAt(event);
    const note = data.looks[data.look[box]]?.note ?? "Too thin to draw";
    details.textContent = box < 0 ? subtitle : `${note} in ${data.names[data.name[box]][0]}`;
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      ask();
    } else if (event.key === "Escape") {
      zoomed = -1;
      find("");
      scrollTo(0, 0);
    }
  });
  addEventListener("resize", draw);
  // SVG has no `position: fixed`.
  addEventListener("scroll", () => header.setAttribute("transform", `translate(0 ${scrollY})`));
}

unpack().then((bytes) => {
  data = JSON.parse(new TextDecoder().decode(bytes));
  /** Where the next box of each row begins. */
  const next = [0];
  starts = data.depth.map((depth, box) => {
    const start = (next[depth + 1] = next[depth]);
    next[depth] += data.width[box];
    return start;
  });
  picture.setAttribute("width", "100%");
  draw();
  listen();
  picture.dataset.ready = "";
});
