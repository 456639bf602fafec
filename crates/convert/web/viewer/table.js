// Every function, in a table that gains rows as it is scrolled.

import { data } from "#data";
import { byId, fill, html } from "#dom";
import { amount, bar, grouped, libraryName, remark, swatch } from "#look";
import { costs, derived, matches, state, update } from "#state";

/** @typedef {"Self" | "Total" | "Calls" | "Function" | "Library"} Column */

const BATCH = 120;

const scroller = byId("table");
const head = html("tr", {});
const body = html("tbody", {});
const hasCalls = data.functions.some(({ calls }) => calls !== null);
const atLeast = data.callsMissed ? "≥ " : "";
/** @type {Column} */
let order = "Self";

scroller.append(html("table", {}, html("thead", {}, head), body));
scroller.addEventListener("scroll", () => {
  if (scroller.scrollTop + 2 * scroller.clientHeight > scroller.scrollHeight)
    extend(body.rows.length + BATCH);
});

const listed = derived(
  () => [costs(), matches(), order],
  () => {
    const calls = () => data.functions.map(({ calls }) => calls ?? 0);
    const numbers = order === "Total" ? costs().total : order === "Calls" ? calls() : costs().self;
    const found = matches();
    const functions = costs()
      .ranked(numbers)
      .filter((func) => found?.[func] ?? true);
    if (order !== "Function" && order !== "Library") return functions;
    const text =
      order === "Library" ? libraryName : (/** @type {number} */ func) => data.functions[func].name;
    return functions.sort((a, b) => Number(text(a) > text(b)) - Number(text(a) < text(b)));
  },
);

const rebuild = derived(
  () => [listed(), document.documentElement.className],
  () => {
    const amounts = `number ${data.events[state.event]?.isTime ? "" : "wide"}`;
    fill(head, [
      ...[heading("Self", "number"), html("th", { className: amounts })],
      ...[heading("Total", "number"), html("th", { className: amounts })],
      hasCalls && heading("Calls", "number wide"),
      heading("Function", ""),
      heading("Library", "library"),
    ]);
    fill(body, []);
    extend(BATCH);
  },
);

/** @type {(column: Column, className: string) => Element} */
function heading(column, className) {
  const onclick = () => {
    order = column;
    scroller.scrollTop = 0;
    render();
  };
  return html("th", { className, onclick, ariaSort: column === order ? "other" : null }, column);
}

/** @param {number} length */
function extend(length) {
  for (const func of listed().slice(body.rows.length, length)) {
    const { name, calls } = data.functions[func];
    const figures = [costs().self[func], costs().total[func]].flatMap((cost) => [
      bar("td", cost),
      html("td", { className: "number muted" }, cost > 0 && amount(cost)),
    ]);
    const row = html(
      "tr",
      { className: func === state.selected ? "selected" : "" },
      ...figures,
      hasCalls && html("td", { className: "number" }, calls !== null && atLeast + grouped(calls)),
      html(
        "td",
        { title: name },
        swatch(func),
        name,
        remark(func) && html("span", { className: "muted" }, ` (${remark(func)})`),
      ),
      html("td", { className: "muted" }, libraryName(func)),
    );
    row.onclick = ({ detail }) => update(detail === 2 ? { view: "source" } : { selected: func });
    body.append(row);
  }
}

export function render() {
  rebuild();
  body.querySelector(".selected")?.classList.remove("selected");
  body.rows[listed().indexOf(state.selected)]?.classList.add("selected");
}

/** @param {string} key */
export function press(key) {
  if (key === "Enter") update({ view: "source" });
  if (key !== "ArrowDown" && key !== "ArrowUp") return key === "Enter";
  const current = listed().indexOf(state.selected);
  const index =
    current < body.rows.length ? Math.max(0, current + (key === "ArrowDown" ? 1 : -1)) : 0;
  extend(index + 2);
  update({ selected: listed()[index] ?? state.selected }, "passing");
  for (const row of [index - 1, index + 1]) body.rows[row]?.scrollIntoView({ block: "nearest" });
  return true;
}
