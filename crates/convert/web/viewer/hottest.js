// The hottest lines of the chosen samples, by the rules of the report's `HotLine`.

import { data } from "#data";
import { calleesOf } from "#nodes";

/**
 * @import { Costs } from "#costs"
 * @typedef {object} HotLine A line, or a whole function if its lines are unknown.
 * @property {number} func If it has code of several, the one with most of its cost.
 * @property {number | null} file
 * @property {number} line
 * @property {number} cost
 * @property {number[]} callees The nodes of the system functions that it calls.
 */

/** A callee with less of a line's cost does not explain it. */
const NOTABLE_CALLEE = 0.25;

/**
 * The most costly first. Each sample is in exactly one.
 * @param {Costs} costs
 * @param {boolean} ofProject Whether the tree's plumbing is folded, and a line has the cost of the
 *   system code that it calls.
 */
export function hotLines({ tree, own, under }, ofProject) {
  /** What each place has of a line. @type {Map<number, HotLine>} */
  const parts = new Map();
  for (let node = 1; node < tree.size;) {
    const isCallee = ofProject && tree.parent[node] > 0 && data.functions[tree.func[node]].system;
    const cost = isCallee ? under[node] : own[node];
    if (cost > 0) {
      const place = tree.place[isCallee ? tree.parent[node] : node];
      const part = parts.get(place) ?? emptyLine(place, ofProject);
      parts.set(place, part);
      part.cost += cost;
      if (isCallee) part.callees.push(node);
    }
    node = isCallee || under[node] === 0 ? tree.end[node] : node + 1;
  }
  /** @type {Map<string | number, HotLine>} */
  const lines = new Map();
  for (const part of [...parts.values()].sort((a, b) => b.cost - a.cost)) {
    const key = part.line > 0 ? `${part.file}:${part.line}` : part.func;
    const line = lines.get(key) ?? { ...part, cost: 0, callees: [] };
    lines.set(key, line);
    line.cost += part.cost;
    for (const node of part.callees) line.callees.push(node);
  }
  return [...lines.values()].sort((a, b) => b.cost - a.cost);
}

/** @type {(place: number, ofProject: boolean) => HotLine} */
function emptyLine(place, ofProject) {
  const [func, file, line, isListed] = data.places[place];
  const hasLine = ofProject ? isListed : file !== null && line > 0;
  const source = hasLine ? { file, line } : { file: data.functions[func].file, line: 0 };
  return { func, ...source, cost: 0, callees: [] };
}

/**
 * The system function that takes most of a line, and then each that takes over half of the one
 * before.
 * @type {(costs: Costs, line: HotLine) => { func: number, cost: number }[]}
 */
export function spentOn({ tree, under }, line) {
  /** @type {ReturnType<typeof spentOn>} */
  const path = [];
  for (let nodes = line.callees; nodes.length > 0;) {
    /** @type {Map<number, number>} */
    const sums = new Map();
    for (const node of nodes)
      sums.set(tree.func[node], (sums.get(tree.func[node]) ?? 0) + under[node]);
    const [func, cost] = [...sums].reduce((most, call) => (call[1] > most[1] ? call : most));
    const above = path.at(-1)?.cost;
    if (above === undefined ? cost < NOTABLE_CALLEE * line.cost : cost <= above / 2) break;
    path.push({ func, cost });
    nodes = nodes
      .filter((node) => tree.func[node] === func)
      .flatMap((node) => calleesOf(tree, node));
  }
  return path;
}
