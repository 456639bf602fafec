// The frame around the views: heading, tabs, filters and search.

import { isWantedFolded } from "#boxes";
import * as calls from "#calls";
import { data } from "#data";
import { byId, fill, html, refill, toggle } from "#dom";
import * as flame from "#flame";
import * as graph from "#graph";
import * as keys from "#keys";
import * as lines from "#lines";
import { seconds } from "#link";
import { amount, percent, shortName } from "#look";
import * as panel from "#panel";
import * as processes from "#processes";
import { whyNoSamples } from "#reasons";
import * as source from "#source";
import {
  INITIAL,
  costs,
  isFiltered,
  marked,
  matches,
  onChange,
  state,
  unfoldedCosts,
  update,
  waiting,
} from "#state";
import * as table from "#table";
import * as timeline from "#timeline";
import * as treemap from "#treemap";
import * as waits from "#waits";

/** @import { State } from "#state" */

/** Each has the key of its place, so the keys are the same on every page. */
const VIEWS = [
  { id: "lines", title: "Hot lines", isTree: false, ...lines },
  { id: "flame", title: "Flame graph", isTree: true, ...flame },
  { id: "treemap", title: "Treemap", isTree: true, ...treemap },
  { id: "graph", title: "Call graph", isTree: false, ...graph },
  { id: "table", title: "Functions", isTree: false, ...table },
  { id: "source", title: "Source", isTree: false, ...source },
  data.waits && { id: "waits", title: "Waits", isTree: false, ...waits },
  data.timedCalls.length > 0 && { id: "calls", title: "Timed calls", isTree: false, ...calls },
  data.processes.length > 0 && { id: "processes", title: "Processes", isTree: false, ...processes },
];
const views = VIEWS.filter((view) => !!view);

const search = /** @type {HTMLInputElement} */ (byId("search"));
const events = /** @type {HTMLSelectElement} */ (byId("event"));
const currentView = () => views.find(({ id }) => id === state.view) ?? views[0];
const invert = (/** @type {boolean} */ upward) => update({ upward, zoom: [] });
const showEverything = (/** @type {boolean} */ everything) => update({ everything, zoom: [] });

/** A button that undoes each filter. */
function chips() {
  const { time, threads, focus, zoom, unfolded } = state;
  const { isTree } = currentView();
  // A thread has an entry for each name that it has had.
  const tids = new Set(threads.map((thread) => data.threads[thread].tid)).size;
  /** @type {[keyof State, string | false][]} */
  const all = [
    ["time", time.length > 0 && `${time.map(seconds).join(" to ")} s`],
    ["threads", tids > 1 ? `${tids} threads` : threads.slice(-1).map(timeline.threadName).join()],
    ["focus", isTree && focus >= 0 && shortName(focus)],
    ["unfolded", isTree && unfolded && "Recursion unfolded"],
    ["zoom", isTree && zoom.length > 0 && "Zoom"],
  ];
  return all.map(([key, text]) => {
    const onclick = () =>
      update({ [key]: INITIAL[key], ...((key === "focus" || key === "unfolded") && { zoom: [] }) });
    return text && html("button", { className: "clipped", title: `Undo ${text}`, onclick }, text);
  });
}

function notice() {
  const { id } = currentView();
  if (id === "waits" || id === "calls")
    return "This is for the whole page. It does not follow the chosen time, threads or event.";
  if (costs().whole === 0) return whyNoSamples();
  return [data.events[state.event].note, viewNotice()].filter(Boolean).join(" ");
}

function viewNotice() {
  const { id, isTree } = currentView();
  if (id === "processes" && state.time.length > 0) return "This does not follow the chosen time.";
  if (isTree && isWantedFolded()) return "What you chose is folded away here. A shows every frame.";
  if (data.estimated && (isTree || id === "lines" || !data.exact))
    return "A call graph has no stacks, so these costs are estimated from its calls.";
  if (isTree && waiting()) return "The hatched part of a box is time spent waiting.";
  if (id !== "graph") return "";
  if (!data.hasCallers) return "The recording was made without call stacks.";
  const isNarrowed = state.selected >= 0 && !data.exact;
  const scope = isNarrowed
    ? `Only the samples with ${shortName(state.selected)} on their stack. `
    : "";
  return `${scope}A dashed call goes by way of other functions.`;
}

function summary() {
  const [event, { whole }, waits] = [data.events[state.event], costs(), waiting()?.whole];
  if (!event) return data.summary;
  const chosen = isFiltered() ? " chosen" : "";
  const parts =
    waits === undefined ? "" : `: ${amount(whole - waits)} running, ${amount(waits)} waiting`;
  return `${amount(whole)} ${event.isTime ? "of " : ""}${event.name}${chosen}${parts} · ${data.summary}`;
}

/** The share of the stacks that have a match. A call graph states it only for one function. */
function matchedShare() {
  const [found, marks] = [matches(), marked()];
  if (!found || !marks) return "";
  const totals = unfoldedCosts().total.filter((total, func) => found[func] && total > 0);
  if (data.exact && totals.length <= 1) return percent(totals[0] ?? 0);
  const cost = totals.reduce((a, b) => Math.max(a, b), unfoldedCosts().within(marks).whole);
  return `${data.estimated ? "~" : ""}${percent(cost)}`;
}

function render() {
  const view = currentView();
  Object.assign(byId("summary"), { textContent: summary(), title: summary() });
  views.forEach(({ id }, index) => {
    byId(id).hidden = id !== view.id;
    byId("tabs").children[index].ariaSelected = String(id === view.id);
  });
  refill(byId("chips"), chips());
  refill(byId("direction"), toggle(["Top down", "Bottom up"], state.upward, invert)).hidden =
    !view.isTree;
  refill(byId("frames"), toggle(["Folded", "Every frame"], state.everything, showEverything));
  const text = notice();
  fill(byId("notice"), [text]).hidden = text === "";
  const share = matchedShare();
  const title = `The share of the stacks that have a match${share[0] === "~" ? ", estimated" : ""}`;
  Object.assign(byId("matched"), { textContent: share, title });
  if (search.value !== state.search) search.value = state.search;
  events.selectedIndex = state.event;
  timeline.render();
  view.render();
  panel.render();
}

/** @param {boolean} [isDark] */
function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  render();
}

keys.listen((key) => {
  const view = /^\d$/.test(key) && VIEWS[Number(key)];
  if (view) update({ view: view.id });
  return Boolean(view) || currentView().press(key);
});

document.title = `${data.title} · rprof`;
Object.assign(byId("title"), { textContent: data.title || "rprof", title: data.title });
fill(
  byId("warnings"),
  data.warnings.map((warning) => html("p", {}, warning)),
);
fill(byId("show-warnings"), [
  `${data.warnings.length} warning${data.warnings.length > 1 ? "s" : ""}`,
]).hidden = data.warnings.length === 0;
fill(
  events,
  data.events.map(({ name }) => html("option", {}, name)),
).hidden = data.events.length < 2;
fill(
  byId("tabs"),
  views.map((view) =>
    html(
      "button",
      {
        role: "tab",
        title: `Key ${VIEWS.indexOf(view)}`,
        onclick: () => update({ view: view.id }),
      },
      view.title,
    ),
  ),
);
events.onchange = () => {
  update({ event: events.selectedIndex });
  events.blur();
};
search.oninput = () => update({ search: search.value, selected: -1 }, "typing");
byId("theme").onclick = () => setTheme();

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => setTheme(darkness.matches);
onChange(() => {
  byId("tooltip").hidden = true;
  render();
});
setTheme(darkness.matches);
new ResizeObserver(render).observe(/** @type {Element} */ (document.querySelector("main")));
document.body.dataset.ready = "";
