// The table of waits, by the user's call site.

import { data } from "#data";
import { byId, fill, html, moveFocus } from "#dom";
import { grouped, shortName } from "#look";
import { derived, state, update } from "#state";

/**
 * @import { Child } from "#dom"
 * @typedef {{ func: number, file: string | null, line: number }} Site
 * @typedef {object} Wait
 * @property {string} kind
 * @property {Site | null} site
 * @property {number | null} callee The library function that is called there.
 * @property {number} share Of the first row's total.
 * @property {string} total
 * @property {number} count
 * @property {string} longest
 * @property {{ share: string, site: Site, chain: number[], process: string | null }[]} wakers
 * @property {[share: string, functions: number[]][]} callers
 * @typedef {{ rows: Wait[], idle: { total: string, threads: string, names: string[] } | null }} Waits
 */

const list = byId("waits");

/**
 * Leads to the line, in an event that has its cost.
 * @type {(site: Site, eventName: string) => Element}
 */
function link({ func, file, line }, eventName) {
  const event = Math.max(
    0,
    data.events.findIndex(({ name }) => name === eventName),
  );
  const onclick = () => update({ view: "source", selected: func, line, event });
  return html(
    "button",
    { className: "link", title: data.functions[func].name, onclick },
    html("b", {}, shortName(func)),
    file && html("span", { className: "file" }, line ? ` ${file}:${line}` : ` ${file}`),
  );
}

/** @param {Child[]} parts */
const detail = (...parts) => html("p", { className: "muted" }, ...parts);

/** @param {Wait} wait */
function row({ kind, site, callee, share, total, count, longest, wakers, callers }) {
  return html(
    "tr",
    {},
    html("td", { className: "number bar", style: `--share: ${100 * share}%` }, total),
    html("td", { className: "number" }, grouped(count)),
    html("td", { className: "number" }, longest),
    html("td", {}, kind),
    html(
      "td",
      {},
      site ? link(site, "waiting") : "[unknown]",
      callee !== null && ` calls ${shortName(callee)}`,
      ...wakers.map(({ share, site, chain, process }) =>
        detail(
          `${share} caused by `,
          link(site, "blame"),
          chain.map((caller) => ` < ${shortName(caller)}`).join(""),
          process && ` in ${process}`,
        ),
      ),
      ...callers.map(([share, chain]) =>
        detail(`${share} from ${chain.map(shortName).join(" < ")}`),
      ),
    ),
  );
}

export const render = derived(
  () => [state.everything],
  () => {
    const { rows = [], idle = null } = data.waits ?? {};
    const headings = ["Total", "Count", "Longest", "Kind", "Call site"].map((title, index) =>
      html("th", { className: index < 3 ? "number" : "" }, title),
    );
    const forWork =
      idle &&
      html(
        "tr",
        { className: "muted" },
        html("td", { className: "number" }, idle.total),
        html(
          "td",
          { colSpan: 4 },
          `waiting for work, in ${idle.threads} (${idle.names.join(", ")})`,
        ),
      );
    const body = fill(html("tbody", {}), [...rows.map(row), forWork]);
    fill(list, [html("table", {}, html("thead", {}, html("tr", {}, ...headings)), body)]);
  },
);

export const press = (/** @type {string} */ key) => moveFocus(list, key);
