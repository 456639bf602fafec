// The part of the call graph that is worth drawing.

import { Sums } from "#costs";
import { data } from "#data";
import { stacksWith } from "#nodes";
import { relatives } from "#relatives";

/**
 * @import { Costs } from "#costs"
 * @typedef {{ from: number, to: number, cost: number, isDirect: boolean }} Edge
 *   Its ends are places in the list of functions.
 */

const MOST_FUNCTIONS = 18;
const [MOST_CALLERS, MOST_CALLEES] = [4, 6];
const MOST_MATCHES = 6;
/** Shares of the cost that is drawn. */
const [LEAST_NODE, LEAST_EDGE] = [0.005, 0.02];

/**
 * What each function does not just hand on to one callee: its own work, and its other branches.
 * @param {Costs} costs
 */
function interest({ tree, under }) {
  const calls = new Map();
  const [count, { size, parent, end, func }] = [data.functions.length, tree];
  const [scores, largest] = [new Float64Array(count), new Float64Array(count)];
  for (let node = 1; node < size; node = under[node] > 0 ? node + 1 : end[node]) {
    scores[func[node]] += under[node];
    const caller = func[parent[node]];
    // Smaller calls decide nothing, and they are nearly all.
    if (caller < 0 || under[node] < under[0] * 1e-5) continue;
    const key = caller * count + func[node];
    calls.set(key, (calls.get(key) ?? 0) + under[node]);
    largest[caller] = Math.max(largest[caller], calls.get(key));
  }
  return scores.map((score, func) => score - largest[func]);
}

/**
 * The calls between some functions, straight or by way of others.
 * @param {Costs} costs
 * @param {number[]} functions
 * @returns {Edge[]}
 */
function edgesBetween({ tree, under }, functions) {
  const [count, { size, parent, end, func }] = [functions.length, tree];
  const places = new Int8Array(data.functions.length).fill(-1);
  functions.forEach((func, place) => (places[func] = place));
  const nearest = new Int8Array(size).fill(-1);
  const [sums, indirect] = [new Sums(tree, count ** 2), new Set()];
  for (let node = 1; node < size; node = under[node] > 0 ? node + 1 : end[node]) {
    const [from, to] = [nearest[parent[node]], places[func[node]]];
    nearest[node] = to < 0 ? from : to;
    if (from < 0 || to < 0 || from === to || under[node] === 0) continue;
    sums.add(from * count + to, node, under[node]);
    if (func[parent[node]] !== functions[from]) indirect.add(from * count + to);
  }
  const all = Array.from(sums.costs, (cost, key) => {
    return { from: Math.floor(key / count), to: key % count, cost, isDirect: !indirect.has(key) };
  });
  return all.filter(({ cost }) => cost > 0).sort((a, b) => b.cost - a.cost);
}

/**
 * The functions that matter most, in all samples or in those that have one function.
 * @param {Costs} all
 * @param {number} subject
 * @param {boolean[] | null} matches The largest of these are drawn too.
 */
export function subgraph(all, subject, matches) {
  const costs = subject < 0 ? all : all.within(stacksWith(all.tree, [subject]));
  /** @type {(side: "callers" | "callees", most: number) => number[]} */
  const near = (side, most) => {
    const found = relatives(costs, subject, side, false).filter(
      ({ cost }) => cost >= LEAST_EDGE * costs.whole,
    );
    return found.slice(0, most).map(({ func }) => func);
  };
  const family =
    subject < 0
      ? []
      : [subject, ...near("callers", MOST_CALLERS), ...near("callees", MOST_CALLEES)];
  const scores = interest(costs).map((score, func) => Math.min(score, costs.total[func]));
  const ranked = costs.ranked(scores).filter((func) => costs.total[func] > 0);
  const found = matches ? costs.ranked(costs.total).filter((func) => matches[func]) : [];
  const notable = ranked.filter((func) => scores[func] >= LEAST_NODE * costs.whole);
  // A small graph has room for the functions that only lead to others.
  const rest = ranked.length <= MOST_FUNCTIONS ? ranked : [];
  const wanted = [...family, ...found.slice(0, MOST_MATCHES)];
  const functions = [...new Set([...wanted, ...notable, ...rest])].slice(0, MOST_FUNCTIONS);

  // Each function keeps its chief caller, however small.
  const called = new Set();
  const edges = edgesBetween(costs, functions).filter(
    ({ to, cost }) => (!called.has(to) && called.add(to)) || cost >= LEAST_EDGE * costs.whole,
  );
  return { costs, functions, edges };
}
