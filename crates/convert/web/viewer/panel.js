// The side panel: the selected function with its callers and callees, or else what stands out.

import { data } from "#data";
import { byId, fill, html, ruler, toggle } from "#dom";
import { fit } from "#labels";
import { amount, bar, grouped, libraryName, percent, remark, shortName, swatch } from "#look";
import { relatives } from "#relatives";
import { costs, derived, matches, state, update } from "#state";

/** @import { Relative, Side } from "#relatives" */

/** The rows of a list before it is opened, and the rows that each click adds. */
const [FEW, MORE] = [12, 200];
const NAME_PIXELS = 240;

/**
 * @param {Omit<Relative, "distance"> & { distance?: number }} relative
 * @param {number} full The cost that fills the bar.
 */
function row({ func, cost, distance = 1, count }, full) {
  const note = count !== undefined ? `${grouped(count)}×` : distance > 1 && `${distance} away`;
  const { name, short } = data.functions[func];
  const room = NAME_PIXELS - (note ? ruler.measureText(note).width + 8 : 0);
  return html(
    "button",
    { className: "row", title: name, onclick: () => update({ selected: func }) },
    bar("span", cost, full),
    html("span", { className: "clipped" }, swatch(func), fit(ruler, short, room)),
    note && html("span", { className: "muted" }, note),
  );
}

/** @type {(items: Parameters<typeof row>[0][], length: number, full?: number) => Element[]} */
function list(items, length, full = items[0]?.cost) {
  const rows = items.slice(0, length).map((item) => row(item, full));
  if (items.length <= length) return rows;
  const more = html(
    "button",
    { className: "row muted" },
    `${grouped(items.length - length)} more…`,
  );
  more.onclick = () => more.replaceWith(...list(items.slice(length), MORE, full));
  return [...rows, more];
}

/** @param {boolean[]} found */
function results(found) {
  const { total } = costs();
  const items = costs()
    .ranked(total)
    .filter((func) => found[func])
    .map((func) => ({ func, cost: total[func] }));
  return [
    html("h3", {}, items.length > 0 ? "Matches, by total cost" : "No function matches"),
    ...list(items, 3 * FEW),
  ];
}

function overview() {
  const { self } = costs();
  const hottest = costs()
    .ranked(self)
    .filter((func) => self[func] > 0)
    .map((func) => ({ func, cost: self[func] }));
  const libraries = costs()
    .libraries()
    .slice(0, 6)
    .map(({ name, cost }) =>
      html(
        "button",
        { className: "row", disabled: true },
        bar("span", cost),
        html("span", { className: "clipped" }, name),
      ),
    );
  return [
    html("h3", {}, "Hottest functions, by self cost"),
    ...list(hottest, 14),
    html("h3", {}, "Libraries"),
    ...libraries,
  ];
}

/** @type {(func: number, side: Side) => Element[]} */
function family(func, side) {
  const items = relatives(costs(), func, side, state.indirect);
  const title = state.indirect ? `All ${side}${data.exact ? " (estimated)" : ""}` : side;
  const none = items.length > 0 ? [] : [html("p", { className: "muted" }, "None")];
  return [
    html("h3", {}, title),
    ...list(items, side === "callers" && !state.indirect ? FEW / 2 : FEW, costs().total[func]),
    ...none,
  ];
}

/** Lets a name wrap between its parts. @param {string} name */
function breakable(name) {
  return name.split(/(?<=::|[<(])/).flatMap((part) => [part, html("wbr", {})]);
}

/** @param {number} func */
function details(func) {
  const { name, short, file, calls } = data.functions[func];
  const path = data.files[file ?? -1]?.path;
  const place = [
    libraryName(func),
    path?.split("/").at(-1),
    remark(func),
    calls !== null && `${data.callsMissed ? "at least " : ""}${grouped(calls)} calls`,
  ];
  /** @type {(title: string, cost: number) => Element} */
  const tile = (title, cost) => html("div", {}, title, html("b", {}, percent(cost)), amount(cost));
  const focusTitle = `Show all calls of ${shortName(func)} as one tree (F)`;
  return [
    html("h2", {}, ...breakable(short)),
    name !== short && html("p", { className: "signature" }, ...breakable(name)),
    html(
      "p",
      { className: "place clipped", title: path ?? "" },
      swatch(func),
      place.filter(Boolean).join(" · "),
    ),
    html(
      "div",
      { className: "tiles" },
      tile("Total", costs().total[func]),
      tile("Self", costs().self[func]),
    ),
    html(
      "div",
      { className: "actions" },
      html("button", { title: focusTitle, onclick: focusOnSelected }, "Focus"),
      html("button", { onclick: () => update({ view: "source" }) }, "Source"),
      html(
        "div",
        { className: "switch" },
        ...toggle(["Direct", "All"], state.indirect, (indirect) => update({ indirect })),
      ),
    ),
    ...family(func, "callers"),
    ...family(func, "callees"),
  ];
}

export function focusOnSelected() {
  update({
    focus: state.selected,
    zoom: [],
    view: state.view === "treemap" ? state.view : "flame",
  });
}

export const render = derived(
  () => [costs(), matches(), state.selected, state.indirect, document.documentElement.className],
  () => {
    const found = matches();
    fill(
      byId("panel"),
      state.selected >= 0 ? details(state.selected) : found ? results(found) : overview(),
    );
  },
);
