// Cost over time, for all threads and for each. What is chosen here filters every other view.

import { data, samples } from "#data";
import { begin, byId, windowOn } from "#dom";
import { fit } from "#labels";
import { amount, seconds, showTooltip, themed } from "#look";
import { derived, marked, state, update } from "#state";

/**
 * @import { Track } from "#data"
 * @typedef {{ all: Float64Array, marked: Float64Array }} Bins
 */

const LANE = 16;
const AXIS = 18;
/** The room for the names of threads, and at the other end for the scroll bar. */
const [LEFT, RIGHT] = [170, 14];
const BIN_PIXELS = 3;
/** If the views take longer than this to follow a drag, they wait for its end. */
const PATIENCE_MILLISECONDS = 60;

const overview = /** @type {HTMLCanvasElement} */ (byId("overview"));
const scroller = byId("lanes");
const sheet = windowOn(scroller, drawLanes);
/** The slots that a drag covers so far. @type {number[] | null} */
let dragged = null;

let plotWidth = 1;

const xOf = (/** @type {number} */ slot) =>
  LEFT + (plotWidth * Math.min(slot, data.slots)) / data.slots;
const slotAt = (/** @type {number} */ x) =>
  Math.max(0, Math.min(data.slots, Math.round(((x - LEFT) / plotWidth) * data.slots)));
const slotsInBin = () => Math.ceil((BIN_PIXELS * data.slots) / plotWidth);

/** The busiest first. */
const lanes = derived(
  () => [state.event],
  () => {
    const cost = (/** @type {Track} */ { start, end }) =>
      samples.weight.subarray(start, end).reduce((a, b) => a + b, 0);
    const tracks = data.tracks.filter(({ event }) => event === state.event);
    return tracks.map((track) => ({ ...track, cost: cost(track) })).sort((a, b) => b.cost - a.cost);
  },
);

/** By thread, or -1 for all. They are filled as they come into view. */
const histograms = derived(
  () => [state.event, marked(), slotsInBin()],
  () => /** @type {Map<number, Bins>} */ (new Map()),
);

/** @type {(key: number, tracks: Track[]) => Bins} */
function histogram(key, tracks) {
  const known = histograms().get(key);
  if (known) return known;
  const [size, marks, { slot, node, weight }] = [slotsInBin(), marked(), samples];
  const count = Math.ceil(data.slots / size);
  const bins = { all: new Float64Array(count), marked: new Float64Array(count) };
  for (const { start, end } of tracks) {
    for (let row = start; row < end; row++) {
      const bin = Math.floor(slot[row] / size);
      bins.all[bin] += weight[row];
      if (marks?.[node[row]]) bins.marked[bin] += weight[row];
    }
  }
  histograms().set(key, bins);
  return bins;
}

/** @type {(pen: CanvasRenderingContext2D, bins: Bins, bottom: number, height: number) => void} */
function drawBins(pen, bins, bottom, height) {
  const size = slotsInBin();
  // A thread fills its lane when it runs all the time.
  const busy = data.events[state.event].isTime ? size * data.step : 0;
  const peak = height < LANE && busy > 0 ? busy : Math.max(busy, ...bins.all);
  for (const [name, values] of /** @type {const} */ ([
    ["activity", bins.all],
    ["accent", bins.marked],
  ])) {
    pen.beginPath();
    values.forEach((value, bin) => {
      const rise = Math.max(1, height * Math.min(1, value / peak));
      if (value > 0)
        pen.rect(xOf(bin * size), bottom - rise, xOf((bin + 1) * size) - xOf(bin * size), rise);
    });
    pen.fillStyle = themed(name);
    pen.fill();
  }
}

/** @type {(pen: CanvasRenderingContext2D, top: number, height: number) => void} */
function drawChosenTime(pen, top, height) {
  const [from, to] = (dragged ?? state.time).map(xOf);
  if (from === undefined) return;
  pen.globalAlpha = 0.7;
  pen.fillStyle = themed("card");
  pen.fillRect(LEFT, top, from - LEFT, height);
  pen.fillRect(to, top, LEFT + plotWidth - to, height);
  pen.globalAlpha = 1;
  pen.fillStyle = themed("accent");
  for (const x of [from, to]) pen.fillRect(x - 0.75, top, 1.5, height);
}

function drawOverview() {
  const { pen, height } = begin(overview);
  pen.fillStyle = themed("text");
  pen.fillText(
    lanes().length > 1 ? "All threads" : threadName(lanes()[0].thread),
    12,
    36,
    LEFT - 20,
  );
  pen.fillStyle = themed("muted");
  pen.font = pen.font.replace("12px", "11px");
  pen.fillText("Drag to choose a time", 12, 10);
  const least = (90 * data.slots * data.step) / plotWidth;
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = [1, 2, 5, 10].map((it) => it * power).find((it) => it >= least) ?? least;
  for (let time = 0; xOf(time / data.step) < LEFT + plotWidth - 30; time += tick) {
    pen.fillRect(xOf(time / data.step), 5, 1, 10);
    pen.fillText(`${time / 1e9} s`, xOf(time / data.step) + 4, 10);
  }
  drawBins(pen, histogram(-1, lanes()), height - 3, height - AXIS - 3);
  drawChosenTime(pen, AXIS, height);
}

function drawLanes() {
  const { pen, width, height, top } = sheet.begin(lanes().length * LANE);
  pen.font = pen.font.replace("12px", "11px");
  const first = Math.floor(top / LANE);
  lanes()
    .slice(first, first + Math.ceil(height / LANE) + 1)
    .forEach((lane, index) => {
      const y = (first + index) * LANE - top;
      const isChosen = state.threads.includes(lane.thread);
      pen.fillStyle = themed(isChosen ? "wash" : "line");
      pen.fillRect(0, y, width, isChosen ? LANE : 0.5);
      pen.globalAlpha = isChosen || state.threads.length === 0 ? 1 : 0.35;
      pen.fillStyle = themed("muted");
      const cost = amount(lane.cost);
      const room = LEFT - 10 - pen.measureText(cost).width;
      pen.fillText(cost, room, y + LANE / 2 + 1);
      pen.fillStyle = themed("text");
      pen.fillText(fit(pen, data.threads[lane.thread].name, room - 18), 12, y + LANE / 2 + 1);
      drawBins(pen, histogram(lane.thread, [lane]), y + LANE - 1, LANE - 4);
      pen.globalAlpha = 1;
    });
  drawChosenTime(pen, 0, height);
}

export function render() {
  byId("timeline").hidden = data.estimated || lanes().length === 0;
  if (byId("timeline").hidden) return;
  plotWidth = Math.max(1, overview.clientWidth - LEFT - RIGHT);
  scroller.hidden = lanes().length === 1;
  scroller.style.maxHeight = `min(60vh, ${lanes().length * LANE}px)`;
  drawOverview();
  if (!scroller.hidden) drawLanes();
}

/** @param {number} thread */
export function threadName(thread) {
  return `${data.threads[thread].name} (${data.threads[thread].tid})`;
}

/** @param {MouseEvent} event */
function threadAt({ target, offsetY }) {
  return target === overview
    ? undefined
    : lanes()[Math.floor((offsetY + scroller.scrollTop) / LANE)]?.thread;
}

/** @param {PointerEvent} event */
function clicked(event) {
  const thread = threadAt(event);
  if (thread === undefined) return update(event.offsetX < LEFT ? { threads: [] } : { time: [] });
  const adds = event.shiftKey || event.ctrlKey || event.metaKey;
  const others = state.threads.filter((other) => other !== thread);
  const isDropped = others.length < state.threads.length && (adds || others.length === 0);
  update({ threads: [...(adds ? others : []), ...(isDropped ? [] : [thread])] });
}

for (const canvas of [overview, sheet.canvas]) {
  /** @type {number | null} */
  let anchor = null;
  let isSlow = false;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [anchor, isSlow] = [event.offsetX, false];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [thread, slot] = [threadAt(event), slotAt(event.offsetX)];
    if (
      anchor === null ||
      slot === slotAt(anchor) ||
      (!dragged && Math.abs(event.offsetX - anchor) < 4)
    ) {
      const { process, pid } = data.threads[thread ?? -1] ?? {};
      const owner = thread !== undefined && `${threadName(thread)} of ${process} (${pid})`;
      return showTooltip(event, [owner, `${seconds(slot)} s`]);
    }
    dragged = [slotAt(anchor), slot].sort((a, b) => a - b);
    showTooltip(event, [`${dragged.map(seconds).join(" to ")} s`]);
    if (isSlow) return render();
    const began = performance.now();
    update({ time: dragged }, "passing");
    isSlow = performance.now() - began > PATIENCE_MILLISECONDS;
  });
  canvas.addEventListener("pointerup", (event) => {
    const [time, wasPressed] = [dragged, anchor !== null];
    dragged = anchor = null;
    if (time) update({ time });
    else if (wasPressed) clicked(event);
  });
  canvas.addEventListener("pointercancel", () => (dragged = anchor = null));
  canvas.addEventListener("pointerleave", (event) => showTooltip(event, []));
}

/** Moves the chosen time by its length, which is a tenth at first. @param {1 | -1} way */
export function stepTime(way) {
  if (data.estimated) return;
  const tenth = Math.ceil(data.slots / 10);
  const [from = -tenth, to = 0] = state.time;
  const start = Math.max(0, Math.min(data.slots - (to - from), from + way * (to - from)));
  update({ time: [start, start + to - from] });
}

/** Chooses the next thread alone, or all after the last. @param {1 | -1} way */
export function stepThread(way) {
  if (data.estimated) return;
  const index = lanes().findIndex(({ thread }) => thread === state.threads[0]) + way;
  update({
    threads: lanes()
      .slice(index, index + 1)
      .filter(() => index >= 0)
      .map(({ thread }) => thread),
  });
  scroller.scrollTop = (index - 2) * LANE;
}
