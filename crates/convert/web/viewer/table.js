// Every function, in a table that has elements only for the rows in view.

import { data } from "#data";
import { byId, fill, html, refill, ruler } from "#dom";
import { fit } from "#labels";
import { amount, bar, callCount, libraryName, remark, shortName, swatch } from "#look";
import { costs, derived, matches, state, update, waiting } from "#state";

/**
 * @typedef {object} Column
 * @property {string} title One without a title belongs to the column before it.
 * @property {number} width In pixels. The name's column has 0, and takes what is left.
 * @property {number} need Where room is short, the columns with the least go first.
 * @property {(func: number) => Element} cell
 * @property {(func: number) => number | string} [key] Numbers sort downwards, and text upwards.
 */

const ROW = 26;
/** In pixels: what a name should have, and what the swatch and padding take of that. */
const [NAME, AROUND_NAME] = [300, 40];

const scroller = byId("table");
const [head, body] = [html("tr", {}), html("tbody", {})];
const sheet = html("div", {}, html("table", {}, html("thead", {}, head), body));
let nameWidth = NAME;

scroller.append(sheet);
scroller.addEventListener("scroll", drawRows);

/** @type {(title: string, values: Float64Array, need: number) => Column[]} */
function costColumns(title, values, need) {
  const width = data.events[state.event]?.isTime ? 78 : 120;
  const cell = (/** @type {number} */ func) =>
    html("td", { className: "number muted" }, values[func] > 0 && amount(values[func]));
  return [
    {
      title,
      width: 82,
      need,
      cell: (func) => bar("td", values[func]),
      key: (func) => values[func],
    },
    { title: "", width, need: need / 10, cell },
  ];
}

/** @param {number} func */
function nameCell(func) {
  const [{ name, short }, shown] = [data.functions[func], shortName(func)];
  const note = remark(func) ? ` (${remark(func)})` : "";
  // The ruler's type is a size smaller.
  const room = ((nameWidth - AROUND_NAME) * 12) / 13 - ruler.measureText(note).width;
  const isWhole = shown === short && ruler.measureText(name).width <= room;
  const label = isWhole ? name : fit(ruler, shown, room);
  const aside = note && html("span", { className: "muted" }, note);
  return html("td", { title: name }, swatch(func), label, aside);
}

const columns = derived(
  () => [costs()],
  () => {
    const waits = waiting();
    /** @type {Column} */
    const calls = {
      title: "Calls",
      width: 110,
      need: 6,
      cell: (func) => html("td", { className: "number" }, callCount(func)),
      key: (func) => costs().counts[func],
    };
    /** @type {Column[]} */
    const all = [
      ...costColumns("Self", costs().self, 9),
      ...costColumns("Total", costs().total, 8),
      ...(waits ? costColumns("Waiting", waits.total, 7) : []),
      ...(data.counted.size > 0 ? [calls] : []),
      {
        title: "Function",
        width: 0,
        need: 10,
        cell: nameCell,
        key: (func) => data.functions[func].name,
      },
      {
        title: "Library",
        width: 150,
        need: 5,
        cell: (func) =>
          html("td", { className: "muted", title: libraryName(func) }, libraryName(func)),
        key: libraryName,
      },
    ];
    return all;
  },
);

const sorted = () =>
  columns().find(({ title, key }) => key && title === state.sort) ?? columns()[0];

const shownColumns = derived(
  () => [sorted(), scroller.clientWidth],
  () => {
    const shown = new Set(columns());
    nameWidth = columns().reduce((left, { width }) => left - width, scroller.clientWidth);
    for (const column of columns().toSorted((a, b) => a.need - b.need)) {
      if (nameWidth >= NAME || column.width === 0 || column === sorted()) continue;
      shown.delete(column);
      nameWidth += column.width;
    }
    return [...shown];
  },
);

const listed = derived(
  () => [sorted(), matches()],
  () => {
    const [found, { key = () => 0 }] = [matches(), sorted()];
    const functions = costs()
      .ranked(costs().self)
      .filter((func) => found?.[func] ?? true);
    const way = functions.length > 0 && typeof key(functions[0]) === "number" ? -1 : 1;
    return functions.sort((a, b) => way * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
  },
);

/** @param {Column} column */
function heading(column) {
  const { title, width } = column;
  const isText = title === "Function" || title === "Library";
  const order = isText ? "ascending" : "descending";
  return html(
    "th",
    {
      className: isText ? "" : "number",
      style: width > 0 ? `width: ${width}px` : "",
      ariaSort: column === sorted() ? order : null,
    },
    title && html("button", { title: "Sort (S)", onclick: () => update({ sort: title }) }, title),
  );
}

const rowsInView = () => Math.max(1, Math.floor(scroller.clientHeight / ROW) - 1);
const firstInView = () => Math.round(scroller.scrollTop / ROW);

function drawRows() {
  const rows = listed()
    .slice(firstInView(), firstInView() + rowsInView() + 1)
    .map((func) => {
      const cells = shownColumns().map(({ cell }) => cell(func));
      const row = html("tr", { className: func === state.selected ? "selected" : "" }, ...cells);
      row.onclick = ({ detail }) => update(detail === 2 ? { view: "source" } : { selected: func });
      return row;
    });
  fill(body, rows);
}

/** A new order or search starts at the top. */
const rewind = derived(
  () => [state.sort, matches()],
  () => (scroller.scrollTop = 0),
);

const revealSelected = derived(
  () => [state.selected, listed(), state.view],
  () => {
    const index = listed().indexOf(state.selected);
    const first = Math.max(index + 1 - rowsInView(), Math.min(index, firstInView()));
    if (index >= 0 && first !== firstInView()) scroller.scrollTop = first * ROW;
  },
);

export function render() {
  sheet.style.height = `${(listed().length + 2) * ROW}px`;
  refill(head, shownColumns().map(heading));
  rewind();
  revealSelected();
  drawRows();
}

/** @param {string} key */
export function press(key) {
  /** @type {Record<string, number | undefined>} */
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: rowsInView(), PageUp: -rowsInView() };
  if (key === "Enter") {
    update({ view: "source" });
  } else if (key.toLowerCase() === "s") {
    const titles = columns().flatMap(({ title }) => title || []);
    update({ sort: titles[(titles.indexOf(sorted().title) + 1) % titles.length] });
  } else if (steps[key]) {
    const current = listed().indexOf(state.selected);
    const index = current < 0 ? firstInView() : Math.max(0, current + steps[key]);
    update({ selected: listed()[Math.min(index, listed().length - 1)] ?? -1 }, "arrows");
  } else {
    return false;
  }
  return true;
}
