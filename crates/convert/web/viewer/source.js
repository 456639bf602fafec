// The lines of the selected function, or else of the hottest, with their costs and their calls.

import { data } from "#data";
import { byId, fill, html } from "#dom";
import { percent, shortName, swatch } from "#look";
import { linesOf } from "#relatives";
import { costs, state, update } from "#state";

/** @import { Line } from "#relatives" */

/** The lines that are shown on each side of one with cost. */
const CONTEXT = 8;
const MOST_CALLS = 4;

const scroller = byId("source");
let shown = -1;

/** @type {(cost: number) => Element} */
const figure = (cost) => html("td", { className: "number" }, cost > 0 && percent(cost));

/** @type {(number: number, text: string, line: Line | undefined, whole: number) => Element[]} */
function rowsOf(number, text, line, whole) {
  const heat = line ? 5 + 33 * Math.sqrt(Math.min(1, line.total / whole)) : 0;
  const row = html(
    "tr",
    { className: line ? "spent" : "", style: `--heat: ${heat}%` },
    figure(line?.self ?? 0),
    figure(line?.total ?? 0),
    html("td", { className: "number muted" }, number > 0 ? String(number) : "?"),
    html("td", {}, text),
  );
  const calls = [...(line?.calls ?? [])].sort((a, b) => b[1] - a[1]).slice(0, MOST_CALLS);
  const indent = /^\s*/.exec(text)?.[0] ?? "";
  const callRows = calls.map(([callee, cost]) =>
    html(
      "tr",
      {
        className: "call",
        title: data.functions[callee].name,
        onclick: () => update({ selected: callee }),
      },
      figure(0),
      figure(cost),
      figure(0),
      html(
        "td",
        {},
        html("span", { style: "font-family: var(--mono)" }, `${indent}↳ `),
        swatch(callee),
        shortName(callee),
      ),
    ),
  );
  return [row, ...callRows];
}

/** @type {(file: number | null, lines: Map<number, Line>, whole: number) => (Element | false)[]} */
function section(file, lines, whole) {
  const {
    path,
    lines: text,
    problem,
  } = data.files[file ?? -1] ?? {
    path: "Unknown source",
    lines: {},
    problem: "This code has no line information. Build it with -g, or get its debug file.",
  };
  const around = [...lines.keys()].flatMap((number) => {
    const near = Array.from({ length: 2 * CONTEXT + 1 }, (_, index) => number + index - CONTEXT);
    return near.filter((other) => other === number || (number > 0 && other in text));
  });
  const numbers = [...new Set(around)].sort((a, b) => a - b);
  const rows = numbers.flatMap((number, index) => [
    index > 0 &&
      numbers[index - 1] < number - 1 &&
      number in text &&
      html("tr", {}, html("td", { colSpan: 3, className: "number muted" }, "⋮")),
    ...rowsOf(number, text[number] ?? "", lines.get(number), whole),
  ]);
  const headings = ["Self", "Total", "Line", ""].map((title) =>
    html("th", { className: title && "number" }, title),
  );
  return [
    html("h3", {}, path),
    problem !== null && html("p", { className: "muted" }, problem),
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, ...headings)),
      fill(html("tbody", {}), rows),
    ),
  ];
}

export function render() {
  const func = state.selected >= 0 ? state.selected : (costs().ranked(costs().self)[0] ?? -1);
  const isOwn = (/** @type {number | null} */ file) => Number(file === data.functions[func].file);
  const files = func < 0 ? [] : [...linesOf(costs(), func)].sort(([a], [b]) => isOwn(b) - isOwn(a));
  fill(
    scroller,
    files.flatMap(([file, lines]) => section(file, lines, costs().total[func])),
  );
  if (func !== shown) hottest()?.scrollIntoView({ block: "center" });
  shown = func;
}

function hottest() {
  const heat = (/** @type {HTMLElement} */ row) => parseFloat(row.style.getPropertyValue("--heat"));
  return spentRows().sort((a, b) => heat(b) - heat(a))[0];
}

function spentRows() {
  return [.../** @type {NodeListOf<HTMLElement>} */ (scroller.querySelectorAll(".spent"))];
}

/** Moves among the lines that have cost, and into their first call. @param {string} key */
export function press(key) {
  const rows = spentRows();
  const index = rows.findIndex((row) => row.classList.contains("selected"));
  const call = rows[index]?.nextElementSibling;
  if (key === "Enter" && call instanceof HTMLElement) call.click();
  if (key !== "ArrowDown" && key !== "ArrowUp") return key === "Enter";
  const next =
    index < 0 ? hottest() : (rows[index + (key === "ArrowDown" ? 1 : -1)] ?? rows[index]);
  rows.forEach((row) => row.classList.toggle("selected", row === next));
  next?.scrollIntoView({ block: "center" });
  return true;
}
