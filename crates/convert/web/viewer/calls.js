// The calls that `--time-calls` timed, and what sets the slow ones apart.

import { data } from "#data";
import { byId, html, moveFocus, refill } from "#dom";
import { grouped, shortName } from "#look";
import { derived, state, update } from "#state";
import { threadName } from "#timeline";

/**
 * @typedef {{ duration: string, start: number, time: number[], thread: number }} Call
 *   Its `time` is the slots that it touches.
 * @typedef {{ func: number | null, depth: number, times: (string | null)[] }} Contrast
 *   The mean time in a slow call, that in a usual one, and their difference.
 * @typedef {object} CallTimes
 * @property {number} func
 * @property {string} calls
 * @property {number} unfinished
 * @property {string[]} percentiles
 * @property {[from: string, to: string, calls: number][]} histogram
 * @property {Call[]} slowest
 * @property {{ calls: number, limit: string, contrast: Contrast[] } | null} slow With `--slower-than`.
 */

const PERCENTILES = ["Median", "99th percentile", "Maximum"];

const list = byId("calls");

/** @param {string} text */
const figure = (text) => html("span", { className: "number" }, text);

/** @param {CallTimes["histogram"]} bars */
function histogram(bars) {
  const fullest = Math.max(...bars.map(([, , calls]) => calls));
  const rows = bars.map(([from, to, calls]) =>
    html(
      "div",
      { className: "bucket" },
      figure(`${from} to ${to}`),
      figure(grouped(calls)),
      html("span", {}, calls > 0 && html("i", { style: `width: ${(100 * calls) / fullest}%` })),
    ),
  );
  return html("div", {}, html("h3", {}, "Calls by duration"), ...rows);
}

/** @param {Call} call */
function callRow({ duration, start, time, thread }) {
  // A thread has an entry for each name that it has had.
  const { tid } = data.threads[thread];
  const threads = [...data.threads.keys()].filter((other) => data.threads[other].tid === tid);
  const isChosen = String([time, threads]) === String([state.time, state.threads]);
  return html(
    "button",
    {
      className: "timed",
      ariaPressed: String(isChosen),
      title: "Choose its time and thread",
      onclick: () => update({ time, threads }),
    },
    figure(duration),
    figure(`at ${(start / 1e9).toFixed(6)} s`),
    html("span", { className: "clipped" }, threadName(thread)),
  );
}

/** @param {Contrast[]} rows */
function contrast(rows) {
  const row = (/** @type {Contrast} */ { func, depth, times }) =>
    html(
      "div",
      { className: "contrast" },
      ...times.map((time) => figure(time ?? "-")),
      html(
        "span",
        { className: "clipped", style: `padding-left: ${depth}em` },
        func === null
          ? "[not sampled, as when waiting for a CPU]"
          : html(
              "button",
              { className: "link", onclick: () => update({ selected: func }) },
              shortName(func),
            ),
      ),
    );
  const headings = [
    ...["Slow", "Usual", "Extra"].map(figure),
    html("span", {}, "Mean time in a call"),
  ];
  return [html("div", { className: "contrast muted" }, ...headings), ...rows.map(row)];
}

/** @param {CallTimes} times */
function section({ func, calls, unfinished, percentiles, histogram: bars, slowest, slow }) {
  const tiles = percentiles.map((time, index) =>
    html("div", {}, PERCENTILES[index], html("b", {}, time)),
  );
  const lost = `${grouped(unfinished)} more had no time: left by an exception, or with no breakpoint at the return.`;
  return html(
    "section",
    {},
    html("h2", { title: data.functions[func].name }, `${calls} of ${shortName(func)}`),
    unfinished > 0 && html("p", { className: "note" }, lost),
    html("div", { className: "tiles" }, ...tiles),
    slow && html("h3", {}, `${grouped(slow.calls)} took over ${slow.limit}`),
    ...(slow?.contrast.length ? contrast(slow.contrast) : []),
    html(
      "div",
      { className: "columns" },
      histogram(bars),
      slowest.length > 0 && html("div", {}, html("h3", {}, "Slowest"), ...slowest.map(callRow)),
    ),
  );
}

export const render = derived(
  () => [state.everything, String(state.time), String(state.threads)],
  () => void refill(list, data.timedCalls.map(section)),
);

export const press = (/** @type {string} */ key) => moveFocus(list, key);
