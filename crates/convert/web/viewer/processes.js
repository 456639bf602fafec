// The processes over time, under a chart of how many threads were running.

import { data } from "#data";
import { byId, html, moveFocus, refill, svg } from "#dom";
import { lanes } from "#lanes";
import { seconds } from "#link";
import { amount } from "#look";
import { derived, state, update } from "#state";

/**
 * @typedef {object} Process
 * @property {number} pid
 * @property {boolean} hasThreads Whether the page has samples of it.
 * @property {string} name
 * @property {string} arguments Those that tell it from others of its program.
 * @property {string} command
 * @property {number} start In nanoseconds.
 * @property {number} end
 * @property {string} elapsed
 * @typedef {{ means: number[], mean: number, peak: number }} Activity Of the running threads.
 */

const list = byId("processes");

/** A time's place on the axis, in percent. @param {number} time */
function percentOf(time) {
  const { first, slots, step } = data.axis;
  return Math.max(0, Math.min(100, (100 * (time / step - first)) / slots));
}

/** @param {Activity} activity */
function chart({ means, mean, peak }) {
  const steps = means.map((threads, column) => `V${peak - threads}H${column + 1}`).join("");
  return html(
    "div",
    { className: "process activity" },
    html("span", {}, html("b", {}, "Threads running"), ` mean ${mean.toFixed(1)}, at most ${peak}`),
    svg(
      "svg",
      { viewBox: `0 0 ${means.length} ${peak}`, preserveAspectRatio: "none" },
      svg("path", { d: `M0 ${peak}${steps}V${peak}z` }),
    ),
  );
}

function heading() {
  const ends = [0, data.axis.slots].map((slot) => html("span", {}, `${seconds(slot)} s`));
  return html(
    "div",
    { className: "process muted" },
    html("span", {}, "Process"),
    html("span", { className: "number clipped" }, data.events[state.event].name),
    html("span", { className: "number" }, "Elapsed"),
    html("span", { className: "ends" }, ...ends),
  );
}

/** @type {(process: Process, threads: number[], cost: number) => HTMLElement} */
function row({ pid, name, arguments: words, command, start, end, elapsed }, threads, cost) {
  const [from, to] = [start, end].map(percentOf);
  return html(
    "button",
    { className: "process", title: `${pid}: ${command}`, disabled: threads.length === 0 },
    html("span", { className: "clipped" }, html("b", {}, name), ` ${words}`),
    html("span", { className: "number" }, cost > 0 && amount(cost)),
    html("span", { className: "number" }, elapsed),
    html("span", {}, html("i", { style: `margin-left: ${from}%; width: ${to - from}%` })),
  );
}

/** A build has thousands, so they are made again only for another event. */
const rows = derived(
  () => [state.event],
  () => {
    const threadsOf = new Map(data.threads.map(({ pid }) => [pid, /** @type {number[]} */ ([])]));
    data.threads.forEach(({ pid }, thread) => threadsOf.get(pid)?.push(thread));
    const costs = new Map(lanes().map((lane) => [lane.thread, lane.running + lane.waiting]));
    const all = data.processes.map((process) => {
      const threads = (process.hasThreads && threadsOf.get(process.pid)) || [];
      const cost = threads.reduce((sum, thread) => sum + (costs.get(thread) ?? 0), 0);
      const element = row(process, threads, cost);
      element.onclick = () =>
        update({ threads: String(threads) === String(state.threads) ? [] : threads });
      return { element, threads };
    });
    const head = html("header", {}, data.activity && chart(data.activity), heading());
    refill(list, [head, ...all.map(({ element }) => element)]);
    return all;
  },
);

export function render() {
  for (const { element, threads } of rows())
    element.ariaPressed = String(threads.some((thread) => state.threads.includes(thread)));
}

export const press = (/** @type {string} */ key) => moveFocus(list, key);
