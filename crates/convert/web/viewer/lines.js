// The user's hottest lines, with which the page opens.

import { data, trees } from "#data";
import { byId, html, moveFocus, refill } from "#dom";
import { hotLines, spentOn } from "#hottest";
import { bar, grouped, shortName, swatch } from "#look";
import { derived, matches, state, unfoldedCosts, update } from "#state";

/** @import { HotLine } from "#hottest" */

const MOST_LINES = 50;
/** How many of the functions that a line spends its cost on are named. */
const MOST_CALLEES = 3;

const list = byId("lines");

const isOfProject = () => data.folds.hasProject && !state.everything;
const lineCosts = () => unfoldedCosts().on(state.everything ? trees.all : trees.paths);
const lines = derived(
  () => [lineCosts()],
  () => hotLines(lineCosts(), isOfProject()),
);

/** Such as `78% of it in to_lowercase → malloc`. @param {HotLine} line */
function describeCallees(line) {
  const path = spentOn(lineCosts(), line);
  if (path.length === 0) return "";
  // After the first, an address would add nothing.
  const names = path.flatMap(
    ({ func }, index) => data.functions[func].brief ?? (index === 0 ? shortName(func) : []),
  );
  const distinct = names.filter((name, index) => name !== names[index - 1]);
  const share = ((100 * path[0].cost) / line.cost).toFixed(0);
  return `${share}% of it in ${distinct.slice(0, MOST_CALLEES).join(" → ")}`;
}

/** @param {HotLine} hot */
function row(hot) {
  const { func, line, cost } = hot;
  const file = data.files[hot.file ?? -1];
  const [text, callees] = [file?.lines[line]?.trim(), describeCallees(hot)];
  const place = file && (line > 0 ? `${file.short}:${line}` : file.short);
  return html(
    "button",
    {
      className: "item",
      title: data.functions[func].name,
      onclick: () => update({ view: "source", selected: func, line }),
    },
    bar("span", cost, lines()[0].cost),
    html(
      "span",
      { className: "title" },
      html("b", { className: "clipped" }, swatch(func), shortName(func)),
      place && html("span", { className: "file" }, place),
    ),
    !!text && html("code", { className: "clipped" }, text),
    !!text && file.problem && html("span", { className: "clipped muted" }, file.problem),
    callees && html("span", { className: "clipped muted" }, callees),
  );
}

/** @param {HotLine[]} lines */
function rest(lines) {
  const cost = lines.reduce((sum, line) => sum + line.cost, 0);
  return html(
    "div",
    { className: "item muted" },
    bar("span", cost, Infinity),
    html("span", {}, `… and ${grouped(lines.length)} more`),
  );
}

/** Leads to latency, where that differs much from CPU time. */
function latencyAdvice() {
  const event = data.events.findIndex(({ name }) => name === "latency");
  const props = { className: "advice", onclick: () => update({ event }) };
  return (
    event >= 0 &&
    state.event === 0 &&
    data.latencyAdvice &&
    html("button", props, data.latencyAdvice)
  );
}

export const render = derived(
  () => [lines(), matches(), document.documentElement.className],
  () => {
    const listed = lines().filter(({ func }) => matches()?.[func] ?? true);
    const title = isOfProject()
      ? "Your hottest lines, with the libraries that they call"
      : "The hottest lines, whoever wrote them";
    const advice = isOfProject() && data.folds.advice;
    refill(list, [
      listed.length > 0 && html("h3", {}, title),
      advice && html("p", { className: "note" }, advice),
      latencyAdvice(),
      ...listed.slice(0, MOST_LINES).map(row),
      listed.length > MOST_LINES && rest(listed.slice(MOST_LINES)),
    ]);
  },
);

export const press = (/** @type {string} */ key) => moveFocus(list, key);
