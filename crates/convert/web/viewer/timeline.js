// Cost over time, for all threads and for each. What is chosen here filters every other view.

import { data, tracksOf } from "#data";
import { begin, byId, windowOn } from "#dom";
import { fit } from "#labels";
import { allBins, isMixed, lanes, markedBins } from "#lanes";
import { seconds } from "#link";
import { amount, showTooltip, themed } from "#look";
import { marked, state, update } from "#state";

/** @import { Lane } from "#lanes" */

const LANE = 16;
const AXIS = 18;
/** The room for the names of threads, and at the other end for the scroll bar. */
const [LEFT, RIGHT] = [190, 14];
const BIN_PIXELS = 3;
/** If the views take longer than this to follow a drag, they wait for its end. */
const PATIENCE_MILLISECONDS = 60;

const { first: firstSlot, slots, step } = data.axis;
const overview = /** @type {HTMLCanvasElement} */ (byId("overview"));
const scroller = byId("lanes");
const sheet = windowOn(scroller, drawLanes);
/** The slots that a drag covers so far. @type {number[] | null} */
let dragged = null;

let plotWidth = 1;

const xOf = (/** @type {number} */ slot) => LEFT + (plotWidth * Math.min(slot, slots)) / slots;
const slotAt = (/** @type {number} */ x) =>
  Math.max(0, Math.min(slots, Math.round(((x - LEFT) / plotWidth) * slots)));
const slotsInBin = () => Math.ceil((BIN_PIXELS * slots) / plotWidth);

const processes = new Map(data.processes.map((process) => [process.pid, process]));

/** The names that several threads have. */
const sharedNames = new Set(
  data.threads
    .map(({ name }) => name)
    .sort()
    .filter((name, index, all) => name === all[index - 1]),
);

/** @type {(pen: CanvasRenderingContext2D, lane: Pick<Lane, "thread" | "tracks">, bottom: number, height: number) => void} */
function drawBins(pen, { thread, tracks }, bottom, height) {
  const size = slotsInBin();
  const { running, waiting } = allBins(thread, tracks, size);
  const found = marked() && markedBins(thread, tracks, size);
  // A thread fills its lane when it runs all the time.
  const busy = data.events[state.event].isTime ? size * step : 0;
  const highest = Math.max(...(isMixed() ? running : [...running, ...waiting]));
  const peak = height < LANE && busy > 0 ? busy : Math.max(busy, highest);
  const riseOf = (/** @type {number} */ value) => height * Math.min(1, value / peak);
  /** @type {(colour: string, values: Float64Array, floors?: Float64Array) => void} */
  const draw = (colour, values, floors) => {
    pen.beginPath();
    values.forEach((value, bin) => {
      if (value === 0) return;
      const [left, floor] = [xOf(bin * size), floors?.[bin] ?? 0];
      const rise = Math.max(1, riseOf(floor + value));
      pen.rect(left, bottom - rise, xOf((bin + 1) * size) - left, rise - riseOf(floor));
    });
    pen.fillStyle = themed(colour);
    pen.fill();
  };
  draw("waiting", waiting, running);
  if (found) draw("waiting-accent", found.waiting, running);
  draw("activity", running);
  if (found) draw("accent", found.running);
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
    isMixed() ? 28 : 36,
    LEFT - 20,
  );
  pen.fillStyle = themed("muted");
  pen.font = pen.font.replace("12px", "11px");
  pen.fillText("Drag to choose a time", 12, 10);
  (isMixed() ? ["running", "waiting"] : []).forEach((kind, index) => {
    pen.fillText(kind, 25 + 66 * index, 45);
    pen.save();
    pen.fillStyle = themed(["activity", "waiting"][index]);
    pen.fillRect(12 + 66 * index, 40, 9, 9);
    pen.restore();
  });
  const least = (90 * slots * step) / plotWidth;
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = [1, 2, 5, 10].map((it) => it * power).find((it) => it >= least) ?? least;
  const xAt = (/** @type {number} */ time) => xOf(time / step - firstSlot);
  const earliest = Math.ceil((firstSlot * step) / tick) * tick;
  for (let time = earliest; xAt(time) < LEFT + plotWidth - 30; time += tick) {
    pen.fillRect(xAt(time), 5, 1, 10);
    pen.fillText(`${time / 1e9} s`, xAt(time) + 4, 10);
  }
  drawBins(pen, { thread: -1, tracks: tracksOf(state.event) }, height - 3, height - AXIS - 3);
  drawChosenTime(pen, AXIS, height);
}

/**
 * What tells a thread from its namesakes: its process's arguments, or else its id.
 * @type {(pen: CanvasRenderingContext2D, thread: number, room: number) => string}
 */
function laneLabel(pen, thread, room) {
  const { name, pid, tid } = data.threads[thread];
  if (!sharedNames.has(name) || tid === 0) return fit(pen, name, room);
  const words = tid === pid && processes.get(pid)?.arguments.replace(/\S*\//g, "");
  if (words) return fit(pen, `${name} ${words}`, room);
  return `${fit(pen, name, room - pen.measureText(` ${tid}`).width)} ${tid}`;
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
      const cost = amount(isMixed() ? lane.running : lane.running + lane.waiting);
      const room = LEFT - 10 - pen.measureText(cost).width;
      pen.fillText(cost, room, y + LANE / 2 + 1);
      pen.fillStyle = themed("text");
      pen.fillText(laneLabel(pen, lane.thread, room - 18), 12, y + LANE / 2 + 1);
      drawBins(pen, lane, y + LANE - 1, LANE - 4);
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
function laneAt({ target, offsetY }) {
  return target === overview
    ? undefined
    : lanes()[Math.floor((offsetY + scroller.scrollTop) / LANE)];
}

/** @param {Lane} lane */
function describeLane({ thread, running, waiting }) {
  const { process, pid } = data.threads[thread];
  const parts = isMixed() && `${amount(running)} running, ${amount(waiting)} waiting`;
  return [
    `${threadName(thread)} of ${process} (${pid})`,
    processes.get(pid)?.arguments ?? null,
    parts,
  ];
}

/** @param {PointerEvent} event */
function clicked(event) {
  const thread = laneAt(event)?.thread;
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
  let gesture = {};
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    [anchor, isSlow, gesture] = [event.offsetX, false, {}];
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [lane, slot] = [laneAt(event), slotAt(event.offsetX)];
    if (
      anchor === null ||
      slot === slotAt(anchor) ||
      (!dragged && Math.abs(event.offsetX - anchor) < 4)
    ) {
      return showTooltip(event, [...(lane ? describeLane(lane) : []), `${seconds(slot)} s`]);
    }
    dragged = [slotAt(anchor), slot].sort((a, b) => a - b);
    showTooltip(event, [`${dragged.map(seconds).join(" to ")} s`]);
    if (isSlow) return render();
    const began = performance.now();
    update({ time: dragged }, gesture);
    isSlow = performance.now() - began > PATIENCE_MILLISECONDS;
  });
  canvas.addEventListener("pointerup", (event) => {
    const [time, wasPressed] = [dragged, anchor !== null];
    dragged = anchor = null;
    if (time) update({ time }, gesture);
    else if (wasPressed) clicked(event);
  });
  canvas.addEventListener("pointercancel", () => (dragged = anchor = null));
  canvas.addEventListener("pointerleave", (event) => showTooltip(event, []));
}

/** Moves the chosen time by its length, which is a tenth at first. @param {1 | -1} way */
export function stepTime(way) {
  if (data.estimated) return;
  const tenth = Math.ceil(slots / 10);
  const [from = -tenth, to = 0] = state.time;
  const start = Math.max(0, Math.min(slots - (to - from), from + way * (to - from)));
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
