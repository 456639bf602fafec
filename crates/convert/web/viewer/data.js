// What rprof put in the page. `src/html` writes it.

import { foldTree, growTree } from "#trees";
import { unpack } from "#unpack";

/**
 * @typedef {object} Event
 * @property {string} name
 * @property {boolean} isTime
 * @property {number[]} columns The columns of costs that it adds up.
 * @property {number | null} waiting The one of them that is blocked time.
 * @property {string} [note] What it measures, if it is another weighting of the same samples.
 * @typedef {{ name: string, process: string, pid: number, tid: number }} Thread
 * @typedef {{ column: number, thread: number, start: number, end: number, scale: number | null }} Track
 *   Some rows of samples that one thread has of one column. With a scale, they are those of
 *   another track, and their weights are multiplied by it.
 * @typedef {object} Func
 * @property {number} key What a link knows it by.
 * @property {string} name
 * @property {string} short
 * @property {string | null} readable As the source has it, if that differs.
 * @property {string | null} brief A system function's name as a callee of a line, if it has one.
 * @property {boolean} system Whether it is not the user's own.
 * @property {number | null} library
 * @property {number | null} file
 * @property {number | null} hue
 * @property {number} shade
 * @property {boolean} inlined
 * @property {boolean} jumped
 * @property {number | null} cycle Its total leaves out its calls within this cycle of a call graph.
 * @typedef {{ path: string, short: string, lines: Record<number, string>, problem: string | null }} File
 * @typedef {{ caller: number, callee: number, file: number | null, line: number, count: number, costs: number[] }} Call
 * @typedef {{ totals: number[][], calls: Call[] }} Exact
 *   What a call graph states, where its stacks are only estimated.
 * @typedef {object} Tables
 * @property {string} title
 * @property {string} summary
 * @property {string[]} warnings
 * @property {boolean} callsMissed The numbers of calls are lower bounds.
 * @property {Event[]} events
 * @property {Thread[]} threads
 * @property {{ name: string, kind: string }[]} libraries
 * @property {File[]} files
 * @property {Func[]} functions
 * @property {[func: number, file: number | null, line: number, isListed: boolean][]} places
 *   The project's hottest lines list a place by its line, or else by its function.
 * @property {number} nodes
 * @property {{ outside: number, hasProject: boolean, advice: string | null }} folds
 * @property {Track[]} tracks
 * @property {number} rows
 * @property {{ first: number, slots: number, step: number }} axis Time in slots of `step`
 *   nanoseconds. Slot 0 is number `first` of the recording.
 * @property {[[slot: number, thread: number, caller: number, callee: number], count: number][]} counts
 * @property {boolean} hasCallers Whether stacks were recorded.
 * @property {boolean} estimated Whether it is from a call graph, which has neither stacks nor times.
 * @property {Exact | null} exact
 * @property {string | null} latencyAdvice
 * @property {import("#processes").Process[]} processes
 * @property {import("#processes").Activity | null} activity
 * @property {import("#waits").Waits | null} waits
 * @property {import("#calls").CallTimes[]} timedCalls
 */

/**
 * Reads the next numbers, which are in LEB128.
 * @template {Int32Array | Float64Array} T
 * @param {{ bytes: Uint8Array, offset: number }} input
 * @param {T} column
 */
function fill(input, column) {
  const { bytes } = input;
  let { offset } = input;
  for (let row = 0; row < column.length; row++) {
    let byte = bytes[offset++];
    let value = byte & 127;
    for (let scale = 128; byte >= 128; scale *= 128) {
      byte = bytes[offset++];
      value += (byte & 127) * scale;
    }
    column[row] = value;
  }
  input.offset = offset;
  return column;
}

/**
 * Slots are differences within a track, and nodes within a slot.
 * @param {{ slot: Int32Array, node: Int32Array }} columns
 * @param {Track[]} tracks
 */
function addUp({ slot, node }, tracks) {
  for (const { start, end } of tracks.filter(({ scale }) => scale === null)) {
    for (let row = start + 1; row < end; row++) {
      if (slot[row] === 0) node[row] += node[row - 1];
      slot[row] += slot[row - 1];
    }
  }
}

/**
 * Replaces each row's node by its number among the sampled ones, and returns those. Most nodes are
 * only callers, so costs by these numbers are far fewer.
 * @type {(rows: Int32Array, nodes: number) => Int32Array}
 */
function numberStacks(rows, nodes) {
  const isSampled = new Uint8Array(nodes);
  for (let row = 0; row < rows.length; row++) isSampled[rows[row]] = 1;
  const [numbers, leaves] = [new Int32Array(nodes), new Int32Array(Math.min(nodes, rows.length))];
  let count = 0;
  for (let node = 0; node < nodes; node++) {
    if (isSampled[node]) leaves[(numbers[node] = count++)] = node;
  }
  for (let row = 0; row < rows.length; row++) rows[row] = numbers[rows[row]];
  return leaves.subarray(0, count);
}

async function load() {
  const bytes = await unpack();
  const input = { bytes, offset: bytes.indexOf(10) + 1 };
  /** @type {Tables} */
  const data = JSON.parse(new TextDecoder().decode(bytes.subarray(0, input.offset)));
  const integers = (/** @type {number} */ length) => fill(input, new Int32Array(length));
  const { nodes, rows } = data;
  const functions = Int32Array.from(data.places, ([func]) => func);
  const [rises, places, ...steps] = Array.from({ length: 6 }, () => integers(nodes));
  const [slot, node] = [integers(rows), integers(rows)];
  addUp({ slot, node }, data.tracks);
  const all = growTree(rises, places, functions, numberStacks(node, nodes));
  const fold = (/** @type {number} */ at) =>
    foldTree(all, steps[at], steps[at + 1], data.folds.outside);
  /** As in the report, tables count inlined system code as its holder, and paths fold plumbing. */
  const trees = { all, functions: fold(0), paths: fold(2) };
  const samples = { slot, stack: node, weight: fill(input, new Float64Array(rows)) };
  const callees = data.exact ? data.functions.keys() : data.counts.map(([key]) => key[3]);
  /** The functions whose calls were counted. */
  const counted = new Set(callees);
  return { data: { ...data, counted }, trees, samples };
}

export const { data, trees, samples } = await load();

/** @param {number} event */
export function tracksOf(event) {
  return data.tracks.filter(({ column }) => data.events[event].columns.includes(column));
}
