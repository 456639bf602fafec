// The lines of the selected function, or else of the hottest, with their costs and their calls.

import { data } from "#data";
import { byId, fill, html } from "#dom";
import { percent, shortName, swatch } from "#look";
import { whyNoLines, whyNoSamples, whyPartsExceedTotal } from "#reasons";
import { linesOf } from "#relatives";
import { costs, costsOf, derived, state, update } from "#state";

/** @import { Line } from "#relatives" */

/** The lines that are shown on each side of one with cost. */
const CONTEXT = 8;
/** The calls that are shown under a line before it is opened. */
const FEW_CALLS = 8;

const scroller = byId("source");
/** The function and the line that it was last scrolled to. */
let shown = "";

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
  const calls = [...(line?.calls ?? [])].sort((a, b) => b[1] - a[1]);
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
  if (calls.length <= FEW_CALLS + 1) return [row, ...callRows];
  const rest = callRows.splice(FEW_CALLS);
  const more = html(
    "tr",
    { className: "call" },
    figure(0),
    figure(0),
    figure(0),
    html(
      "td",
      {},
      html("span", { style: "font-family: var(--mono)" }, `${indent}  `),
      `${rest.length} more…`,
    ),
  );
  more.onclick = () => {
    rest[0].classList.toggle("selected", more.classList.contains("selected"));
    more.replaceWith(...rest);
  };
  return [row, ...callRows, more];
}

/** @type {(func: number, file: number | null, lines: Map<number, Line>) => Element} */
function section(func, file, lines) {
  const {
    path,
    lines: text,
    problem,
  } = data.files[file ?? -1] ?? { path: "", lines: {}, problem: whyNoLines(func) };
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
    ...rowsOf(number, text[number] ?? "", lines.get(number), costsOf(func).total[func]),
  ]);
  const headings = ["Self", "Total", "Line", ""].map((title) =>
    html("th", { className: title && "number" }, title),
  );
  const notes = [problem, whyPartsExceedTotal(func)].map(
    (note) => note && html("p", { className: "note" }, note),
  );
  const title = html("th", { colSpan: headings.length }, heading(func, path), ...notes);
  const head = html("thead", {}, html("tr", {}, title), html("tr", {}, ...headings));
  return html("table", {}, head, fill(html("tbody", {}), rows));
}

/** @type {(func: number, path: string) => Element} */
function heading(func, path) {
  const start = path.lastIndexOf("/") + 1;
  return html(
    "h3",
    { title: `${data.functions[func].name}\n${path}` },
    html("span", { className: "clipped" }, swatch(func), shortName(func)),
    html("span", { className: "file" }, path.slice(start)),
    html("span", { className: "folder clipped muted" }, path.slice(0, start)),
  );
}

/** @param {number} func */
function sections(func) {
  const isOwn = (/** @type {number | null} */ file) => Number(file === data.functions[func].file);
  const files = [...linesOf(costsOf(func), func)].sort(([a], [b]) => isOwn(b) - isOwn(a));
  if (files.length > 0) return files.map(([file, lines]) => section(func, file, lines));
  return [heading(func, ""), html("p", { className: "note" }, whyNoSamples(func))];
}

export const render = derived(
  () => [costs(), state.selected, state.line, document.documentElement.className],
  () => {
    const func = state.selected >= 0 ? state.selected : (costs().ranked(costs().self)[0] ?? -1);
    fill(scroller, func < 0 ? [] : sections(func));
    const chosen = rowsLike(".spent").find(
      ({ children }) => children[2].textContent === String(state.line),
    );
    chosen?.classList.add("selected");
    if (shown !== `${func}:${state.line}`) reveal(chosen ?? hottest());
    shown = `${func}:${state.line}`;
  },
);

/** Scrolls up or down only, since a row is wider than the window. @param {Element | undefined} row */
function reveal(row) {
  const below = (row?.getBoundingClientRect().top ?? 0) - scroller.getBoundingClientRect().top;
  scroller.scrollTo(0, row ? scroller.scrollTop + below - scroller.clientHeight / 2 : 0);
}

function hottest() {
  const heat = (/** @type {HTMLElement} */ row) => parseFloat(row.style.getPropertyValue("--heat"));
  return rowsLike(".spent").sort((a, b) => heat(b) - heat(a))[0];
}

/** @param {string} selector */
function rowsLike(selector) {
  return [.../** @type {NodeListOf<HTMLElement>} */ (scroller.querySelectorAll(selector))];
}

/** Moves among the lines that have cost and their calls, and follows a call. @param {string} key */
export function press(key) {
  const rows = rowsLike(".spent, .call");
  const index = rows.findIndex((row) => row.classList.contains("selected"));
  // On a line, that is its largest call.
  if (key === "Enter" && index >= 0)
    rows
      .slice(index, index + 2)
      .find((row) => row.onclick)
      ?.click();
  if (key !== "ArrowDown" && key !== "ArrowUp") return key === "Enter";
  const next =
    index < 0 ? hottest() : (rows[index + (key === "ArrowDown" ? 1 : -1)] ?? rows[index]);
  rows.forEach((row) => row.classList.toggle("selected", row === next));
  reveal(next);
  return true;
}
