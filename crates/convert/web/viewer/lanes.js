// The numbers of the timeline: each thread's cost, in all and over time.

import { data, samples, tracksOf } from "#data";
import { derived, marked, state } from "#state";

/**
 * @import { Track } from "#data"
 * @typedef {{ thread: number, tracks: Track[], running: number, waiting: number }} Lane
 * @typedef {{ running: Float64Array, waiting: Float64Array }} Bins
 *   Cost that is no blocked time counts as running.
 */

/** @param {Track} track */
const kindOf = ({ column }) =>
  column === data.events[state.event].waiting ? "waiting" : "running";

/** Whether the event adds up running and waiting time. */
export const isMixed = () => data.events[state.event].columns.length > 1;

/** The busiest first. */
export const lanes = derived(
  () => [state.event],
  () => {
    /** @type {Map<number, Lane>} */
    const byThread = new Map();
    for (const track of tracksOf(state.event)) {
      const { thread, start, end, scale } = track;
      const lane = byThread.get(thread) ?? { thread, tracks: [], running: 0, waiting: 0 };
      let cost = 0;
      for (let row = start; row < end; row++) cost += samples.weight[row];
      lane[kindOf(track)] += cost * (scale ?? 1);
      lane.tracks.push(track);
      byThread.set(thread, lane);
    }
    return [...byThread.values()].sort((a, b) => b.running - a.running || b.waiting - a.waiting);
  },
);

/**
 * Gives the cost of some tracks in bins of `size` slots. Each thread's is added up once, as it comes
 * into view.
 * @param {() => Uint8Array | null} marks The stacks that count, or none for all.
 */
function histograms(marks) {
  const known = derived(
    () => [state.event, marks()],
    () => /** @type {Map<string, Bins>} */ (new Map()),
  );
  return (
    /** @type {number} */ thread,
    /** @type {Track[]} */ tracks,
    /** @type {number} */ size,
  ) => {
    const bins = known().get(`${thread} ${size}`) ?? addUp(tracks, size, marks());
    known().set(`${thread} ${size}`, bins);
    return bins;
  };
}

/** @type {(tracks: Track[], size: number, marks: Uint8Array | null) => Bins} */
function addUp(tracks, size, marks) {
  const { slot, stack, weight } = samples;
  const count = Math.ceil(data.axis.slots / size);
  const bins = { running: new Float64Array(count), waiting: new Float64Array(count) };
  for (const track of tracks) {
    const [costs, { start, end, scale }] = [bins[kindOf(track)], track];
    for (let row = start; row < end;) {
      const bin = Math.floor(slot[row] / size);
      let cost = 0;
      for (const next = (bin + 1) * size; row < end && slot[row] < next; row++) {
        cost += marks ? weight[row] * marks[stack[row]] : weight[row];
      }
      costs[bin] += cost * (scale ?? 1);
    }
  }
  return bins;
}

export const [allBins, markedBins] = [histograms(() => null), histograms(marked)];
