// The side panel: the selected function with its callers and callees, or else what stands out.

import { data } from "#data";
import { byId, html, refill, ruler, toggle } from "#dom";
import { fit } from "#labels";
import {
  amount,
  bar,
  callCount,
  grouped,
  libraryName,
  percent,
  remark,
  shortName,
  swatch,
} from "#look";
import { whyNoRelatives, whyNoSamples, whyPartsExceedTotal } from "#reasons";
import { relatives } from "#relatives";
import { costs, costsOf, derived, matches, state, unfoldedCosts, update, waitingOf } from "#state";

/** @import { Relative, Side } from "#relatives" */

/** The rows of a list before it is opened, and the rows that each click adds. */
const [FEW, MORE] = [12, 200];
const NAME_PIXELS = 240;

const panel = byId("panel");

/**
 * @param {Omit<Relative, "distance"> & { distance?: number }} relative
 * @param {number} full The cost that fills the bar.
 */
function row({ func, cost, distance = 1, count }, full) {
  const aside = count !== undefined ? `${grouped(count)}×` : distance > 1 && `${distance} away`;
  const { name } = data.functions[func];
  const room = NAME_PIXELS - (aside ? ruler.measureText(aside).width + 8 : 0);
  return html(
    "button",
    { className: "row", title: name, onclick: () => update({ selected: func }) },
    bar("span", cost, full),
    html("span", { className: "clipped" }, swatch(func), fit(ruler, shortName(func), room)),
    aside && html("span", { className: "muted" }, aside),
  );
}

/** @type {(items: Parameters<typeof row>[0][], length: number, full?: number) => HTMLElement[]} */
function list(items, length, full = items[0]?.cost) {
  const rows = items.slice(0, length).map((item) => row(item, full));
  if (items.length <= length) return rows;
  const more = html(
    "button",
    { className: "row muted" },
    `${grouped(items.length - length)} more…`,
  );
  more.onclick = () => {
    const rest = list(items.slice(length), MORE, full);
    more.replaceWith(...rest);
    rest[0].focus();
  };
  return [...rows, more];
}

/** @param {boolean[]} found */
function results(found) {
  const items = unfoldedCosts()
    .ranked(unfoldedCosts().total)
    .filter((func) => found[func])
    .map((func) => ({ func, cost: costsOf(func).total[func] }))
    .sort((a, b) => b.cost - a.cost);
  return [
    html("h3", {}, items.length > 0 ? "Matches, by total cost" : "No function matches"),
    ...list(items, 3 * FEW),
  ];
}

function overview() {
  const { self, whole } = costs();
  if (whole === 0) return [];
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
  const items = relatives(costsOf(func), func, side, state.indirect);
  const title = state.indirect ? `All ${side}${data.exact ? " (estimated)" : ""}` : side;
  if (items.length === 0 && costsOf(func).total[func] === 0) return [];
  const isExplained = items.length === 0 || (side === "callers" && !data.hasCallers);
  const none = isExplained ? [note(whyNoRelatives(func, side))] : [];
  return [
    html("h3", {}, title),
    ...list(
      items,
      side === "callers" && !state.indirect ? FEW / 2 : FEW,
      costsOf(func).total[func],
    ),
    ...none,
  ];
}

/** @param {string} text */
function note(text) {
  return html("p", { className: "note" }, text);
}

/** Lets a name wrap between its parts. @param {string} name */
function breakable(name) {
  return name.split(/(?<=::|[<(])/).flatMap((part) => [part, html("wbr", {})]);
}

/** @param {number} func */
function details(func) {
  const [{ name, file }, short] = [data.functions[func], shortName(func)];
  const [total, waits, calls] = [costsOf(func).total[func], waitingOf(func), callCount(func)];
  const caveat = total === 0 ? whyNoSamples(func) : whyPartsExceedTotal(func);
  const path = data.files[file ?? -1]?.path;
  const place = [
    libraryName(func),
    path?.split("/").at(-1),
    remark(func),
    calls && `${calls} call${calls === "1" ? "" : "s"}`,
  ];
  /** @type {(title: string, cost: number) => Element} */
  const tile = (title, cost) => html("div", {}, title, html("b", {}, percent(cost)), amount(cost));
  const focusTitle = `Show all calls of ${shortName(func)} as one tree (F)`;
  return [
    html("h2", {}, ...breakable(short)),
    name !== short && html("p", { className: "signature" }, ...breakable(name)),
    html(
      "p",
      { className: "place", title: path ?? "" },
      swatch(func),
      place.filter(Boolean).join(" · "),
    ),
    html(
      "div",
      { className: "tiles" },
      tile("Total", total),
      tile("Self", costsOf(func).self[func]),
      waits !== undefined && tile("Running", total - waits),
      waits !== undefined && tile("Waiting", waits),
    ),
    caveat && note(caveat),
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

const rows = () => [...panel.querySelectorAll("button")].filter((it) => it.matches(".row:enabled"));

/** Gives the panel the keyboard's focus. */
export function enter() {
  rows()[0]?.focus();
}

/** Returns whether the panel has the focus, and the key meant something there. @param {string} key */
export function press(key) {
  const focused = document.activeElement;
  if (!(focused instanceof HTMLButtonElement) || !panel.contains(focused)) return false;
  if (key === "Escape") focused.blur();
  else if (key === "ArrowDown") rows()[rows().indexOf(focused) + 1]?.focus();
  else if (key === "ArrowUp") rows()[rows().indexOf(focused) - 1]?.focus();
  else return false;
  return true;
}

const rewind = derived(
  () => [matches(), state.selected],
  () => (panel.scrollTop = 0),
);

export const render = derived(
  () => [costs(), matches(), state.selected, state.indirect, document.documentElement.className],
  () => {
    const found = matches();
    const parts =
      state.selected >= 0 ? details(state.selected) : found ? results(found) : overview();
    refill(panel, parts, ".row:enabled");
    rewind();
  },
);
