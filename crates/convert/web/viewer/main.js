// The frame around the views: heading, tabs, search and keys.

import { data } from "#data";
import { byId, fill, html, toggle } from "#dom";
import * as flame from "#flame";
import * as graph from "#graph";
import { amount, percent, seconds, shortName } from "#look";
import * as panel from "#panel";
import * as source from "#source";
import { INITIAL, costs, marked, onChange, state, update } from "#state";
import * as table from "#table";
import * as timeline from "#timeline";
import * as treemap from "#treemap";

/** @import { State } from "#state" */

const VIEWS = [
  { id: "flame", title: "Flame graph", isTree: true, ...flame },
  { id: "treemap", title: "Treemap", isTree: true, ...treemap },
  { id: "graph", title: "Call graph", isTree: false, ...graph },
  { id: "table", title: "Functions", isTree: false, ...table },
  { id: "source", title: "Source", isTree: false, ...source },
];

const search = /** @type {HTMLInputElement} */ (byId("search"));
const events = /** @type {HTMLSelectElement} */ (byId("event"));
const currentView = () => VIEWS.find(({ id }) => id === state.view) ?? VIEWS[0];
const invert = (/** @type {boolean} */ upward) => update({ upward, zoom: [] });

/** A button that undoes each filter. */
function chips() {
  const { time, threads, focus, zoom } = state;
  const { isTree } = currentView();
  /** @type {[keyof State, string | false][]} */
  const all = [
    ["time", time.length > 0 && `${time.map(seconds).join(" to ")} s`],
    [
      "threads",
      threads.length > 1 ? `${threads.length} threads` : threads.map(timeline.threadName).join(),
    ],
    ["focus", isTree && focus >= 0 && shortName(focus)],
    ["zoom", isTree && zoom.length > 0 && "Zoom"],
  ];
  return all.map(([key, text]) => {
    const onclick = () => update({ [key]: INITIAL[key], ...(key === "focus" && { zoom: [] }) });
    return text && html("button", { className: "clipped", title: `Undo ${text}`, onclick }, text);
  });
}

function notice() {
  const { id, isTree } = currentView();
  if (costs().whole === 0) return "There are no samples here.";
  if (data.estimated && (isTree || !data.exact))
    return "A call graph has no stacks, so these costs are estimated from its calls.";
  if (id !== "graph") return "";
  const isNarrowed = state.selected >= 0 && !data.exact;
  const scope = isNarrowed
    ? `Only the samples with ${shortName(state.selected)} on their stack. `
    : "";
  return `${scope}A dashed call goes by way of other functions.`;
}

function render() {
  const view = currentView();
  const isFiltered = state.time.length + state.threads.length > 0;
  const event = data.events[state.event];
  const total = event && `${amount(costs().whole)} ${event.isTime ? "of " : ""}${event.name}`;
  byId("summary").textContent = [total && `${total}${isFiltered ? " chosen" : ""}`, data.summary]
    .filter(Boolean)
    .join(" · ");
  VIEWS.forEach(({ id }, index) => {
    byId(id).hidden = id !== view.id;
    byId("tabs").children[index].ariaSelected = String(id === view.id);
  });
  fill(byId("chips"), chips());
  fill(byId("direction"), toggle(["Top down", "Bottom up"], state.upward, invert)).hidden =
    !view.isTree;
  fill(byId("notice"), [notice()]).hidden = notice() === "";
  const marks = state.search && marked();
  byId("matched").textContent = marks ? percent(costs().sumWithin(marks)) : "";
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

/** Undoes one thing, the most passing first. */
function undo() {
  /** @type {(keyof State)[][]} */
  const steps = [["zoom"], ["search"], ["selected"], ["focus"], ["time", "threads"]];
  const keys = steps.find((keys) =>
    keys.some((key) => String(state[key]) !== String(INITIAL[key])),
  );
  update(Object.fromEntries((keys ?? []).map((key) => [key, INITIAL[key]])));
}

/** @type {Record<string, (() => unknown) | undefined>} */
const KEYS = {
  ...Object.fromEntries(VIEWS.map(({ id }, index) => [index + 1, () => update({ view: id })])),
  "/": () => (search.focus(), search.select()),
  "?": () => byId("help").togglePopover(),
  "[": () => timeline.stepTime(-1),
  "]": () => timeline.stepTime(1),
  ",": () => timeline.stepThread(-1),
  ".": () => timeline.stepThread(1),
  a: () => update({ indirect: !state.indirect }),
  f: panel.focusOnSelected,
  i: () => invert(!state.upward),
  t: () => setTheme(),
  escape: undo,
};

addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (target === search) return searchKey(key);
  const isTaken =
    target === events || (key === "Escape" && document.querySelector(":popover-open"));
  const pressesButton =
    key === "Enter" && target instanceof Element && target.matches("button:focus-visible");
  // Some keyboards need AltGr for brackets, which arrives as Ctrl and Alt together.
  if (isTaken || pressesButton || metaKey || ctrlKey !== altKey) return;
  const action = KEYS[key.toLowerCase()];
  action?.();
  if (action || currentView().press(key)) event.preventDefault();
});

/** @param {string} key */
function searchKey(key) {
  if (key !== "Enter" && key !== "Escape") return;
  search.blur();
  update(key === "Escape" ? { search: "" } : {});
}

// A button that kept the focus after a click would take Enter from the view.
addEventListener("click", ({ target, detail }) => {
  if (detail > 0 && target instanceof HTMLButtonElement) target.blur();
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
  VIEWS.map(({ id, title }) =>
    html("button", { role: "tab", onclick: () => update({ view: id }) }, title),
  ),
);
events.onchange = () => update({ event: events.selectedIndex });
search.oninput = () => update({ search: search.value, selected: -1 }, "passing");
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
