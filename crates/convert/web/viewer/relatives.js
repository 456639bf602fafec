// The callers and callees of a function, and the costs of its lines.

import { Sums } from "#costs";
import { data } from "#data";
import { nodesCalledBy, nodesOf } from "#nodes";

/**
 * @import { Costs } from "#costs"
 * @import { Tree } from "#trees"
 * @typedef {"callers" | "callees"} Side
 * @typedef {{ func: number, cost: number, distance: number, count?: number }} Relative
 * @typedef {{ self: number, total: number, calls: Map<number, number> }} Line
 */

/**
 * Each relative with the cost of the samples in which it is one, the largest first.
 * @param {Costs} costs
 * @param {number} subject
 * @param {Side} side
 * @param {boolean} indirect Whether those that are several calls away count too.
 * @returns {Relative[]}
 */
export function relatives(costs, subject, side, indirect) {
  const found = data.exact && !indirect ? [] : sampled(costs, subject, side, indirect);
  const byFunction = new Map(found.map((relative) => [relative.func, relative]));
  for (const call of indirect ? [] : costs.calls) {
    const [near, func] =
      side === "callers" ? [call.callee, call.caller] : [call.caller, call.callee];
    if (near !== subject) continue;
    const relative = byFunction.get(func) ?? { func, cost: 0, distance: 1 };
    relative.count = (relative.count ?? 0) + call.count;
    relative.cost += call.costs?.[costs.column] ?? 0;
    byFunction.set(func, relative);
  }
  return [...byFunction.values()].sort(
    (a, b) => b.cost - a.cost || a.distance - b.distance || (b.count ?? 0) - (a.count ?? 0),
  );
}

/** @type {typeof relatives} */
function sampled(costs, subject, side, indirect) {
  const { tree } = costs;
  const { size, parent, func } = tree;
  const { under } = costs;
  const sums = new Sums(tree, data.functions.length);
  const nearest = new Int32Array(data.functions.length).fill(size);
  /** @type {(relative: number, node: number, cost: number, distance: number) => void} */
  const add = (relative, node, cost, distance) => {
    if (cost === 0 || relative < 0) return;
    sums.add(relative, node, cost);
    nearest[relative] = Math.min(nearest[relative], distance);
  };
  if (indirect) {
    const { distances, shared } = (side === "callers" ? above : below)(tree, under, subject);
    for (let node = 1; node < size; node++) {
      if (distances[node] > 0) add(func[node], node, shared[node], distances[node]);
    }
  } else if (side === "callers") {
    for (const node of nodesOf(tree, subject)) add(func[parent[node]], node, under[node], 1);
  } else {
    for (const node of nodesCalledBy(tree, subject)) add(func[node], node, under[node], 1);
  }
  const all = Array.from(sums.costs, (cost, func) => ({ func, cost, distance: nearest[func] }));
  return all.filter(({ cost }) => cost > 0);
}

/**
 * For each node under the subject, how far it is, and the cost that the two share.
 * @param {Tree} tree
 * @param {Float64Array} under
 * @param {number} subject
 */
function below(tree, under, subject) {
  const distances = new Int32Array(tree.size);
  for (let node = 1; node < tree.size; node++) {
    const caller = tree.parent[node];
    distances[node] =
      tree.func[caller] === subject ? 1 : distances[caller] && distances[caller] + 1;
  }
  return { distances, shared: under };
}

/**
 * The same for each node over it.
 * @type {typeof below}
 */
function above(tree, under, subject) {
  const distances = new Int32Array(tree.size);
  const shared = new Float64Array(tree.size);
  for (let node = tree.size - 1; node > 0; node--) {
    const isSubject = tree.func[node] === subject;
    const cost = isSubject ? under[node] : shared[node];
    if (cost === 0) continue;
    const caller = tree.parent[node];
    shared[caller] += cost;
    distances[caller] = Math.min(
      distances[caller] || tree.size,
      isSubject ? 1 : distances[node] + 1,
    );
  }
  return { distances, shared };
}

/**
 * The lines of a function that have cost, by file and number.
 * @param {Costs} costs
 * @param {number} subject
 */
export function linesOf({ tree, own, under, column }, subject) {
  /** @type {Map<number | null, Map<number, Line>>} */
  const files = new Map();
  /** @type {(file: number | null, number: number) => Line} */
  const lineAt = (file, number) => {
    const lines = files.get(file) ?? new Map();
    const line = lines.get(number) ?? { self: 0, total: 0, calls: new Map() };
    files.set(file, lines.set(number, line));
    return line;
  };
  /** Where the last subtree that counted for each line, or each call from it, ends. */
  const counted = new Map();
  const isNew = (/** @type {string} */ key, /** @type {number} */ node) =>
    node >= (counted.get(key) ?? 0) && counted.set(key, tree.end[node]);
  /** @type {(line: Line, callee: number, cost: number) => void} */
  const call = (line, callee, cost) => line.calls.set(callee, (line.calls.get(callee) ?? 0) + cost);

  for (const node of nodesOf(tree, subject).filter((node) => under[node] > 0)) {
    const [, file, number] = data.places[tree.place[node]];
    const line = lineAt(file, number);
    line.self += own[node];
    if (data.exact) line.total += own[node];
    else if (isNew(`${file}:${number}`, node)) line.total += under[node];
  }
  for (const node of data.exact ? [] : nodesCalledBy(tree, subject)) {
    const [, file, number] = data.places[tree.place[tree.parent[node]]];
    const callee = tree.func[node];
    if (under[node] > 0 && isNew(`${file}:${number}>${callee}`, node))
      call(lineAt(file, number), callee, under[node]);
  }
  for (const { caller, callee, file, line, costs } of data.exact?.calls ?? []) {
    if (caller !== subject || costs[column] === 0) continue;
    call(lineAt(file, line), callee, costs[column]);
    lineAt(file, line).total += costs[column];
  }
  return files;
}
