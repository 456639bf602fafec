// The numbers of the page. They follow the timeline's selection, so they are added up here.

import { data, samples, trees } from "#data";

/**
 * @import { Track } from "#data"
 * @import { Tree } from "#trees"
 * @typedef {{ threads: number[], time: number[] }} Filter
 * @typedef {{ caller: number, callee: number, count: number, costs?: number[] }} CountedCall
 *   Only a call graph states the costs.
 */

/** Adds up costs by key, and counts a sample once however often its stack has the key. */
export class Sums {
  /**
   * @param {Tree} tree
   * @param {number} keys
   */
  constructor(tree, keys) {
    this.end = tree.end;
    this.costs = new Float64Array(keys);
    this.counted = new Int32Array(keys);
  }

  /**
   * Nodes must come in order.
   * @param {number} key
   * @param {number} node
   * @param {number} cost
   */
  add(key, node, cost) {
    if (node < this.counted[key]) return;
    this.costs[key] += cost;
    this.counted[key] = this.end[node];
  }
}

/** @type {(byStack: Float64Array, track: Track, from: number, to: number) => void} */
function addTrack(byStack, { start, end, scale }, from, to) {
  const [{ slot, stack, weight }, factor] = [samples, scale ?? 1];
  for (let row = start; row < end && slot[row] < to; row++) {
    if (slot[row] >= from) byStack[stack[row]] += weight[row] * factor;
  }
}

/** Returns the sum. @type {(self: Float64Array, tree: Tree, byStack: Float64Array) => number} */
function addByFunction(self, { func, leaves }, byStack) {
  let sum = 0;
  for (let stack = 0; stack < leaves.length; stack++) {
    self[func[leaves[stack]]] += byStack[stack];
    sum += byStack[stack];
  }
  return sum;
}

/** @type {(tree: Tree, byStack: Float64Array) => Float64Array} */
function byNode({ size, leaves }, byStack) {
  const costs = new Float64Array(size);
  for (let stack = 0; stack < leaves.length; stack++) costs[leaves[stack]] += byStack[stack];
  return costs;
}

/** @type {(tree: Tree, costs: Float64Array) => Float64Array} */
function addToCallers({ size, parent }, costs) {
  for (let node = size - 1; node > 0; node--) costs[parent[node]] += costs[node];
  return costs;
}

/** @type {(costs: Costs) => Float64Array} */
function totalsOfFunctions({ tree, under, column }) {
  const [sums, { size, end, func }] = [new Sums(tree, data.functions.length), tree];
  for (let node = 1; node < size; node = under[node] > 0 ? node + 1 : end[node]) {
    sums.add(func[node], node, under[node]);
  }
  if (!data.exact) return sums.costs;
  const stated = Float64Array.from(data.exact.totals, (it) => it[column]);
  // No call graph states it.
  const outside = trees.all.func[data.folds.outside];
  stated[outside] = sums.costs[outside];
  return stated;
}

/** The costs of some samples of one event. */
export class Costs {
  /** @type {Map<Tree, Costs>} */
  #folded = new Map();

  /** @type {Float64Array | undefined} */
  #own;
  /** @type {Float64Array | undefined} */
  #under;
  /** @type {Float64Array | undefined} */
  #total;

  /**
   * What takes a pass over the nodes is left until it is asked for.
   * @param {Tree} tree
   * @param {number} column Which of a call graph's costs are theirs.
   * @param {Float64Array} byStack
   * @param {CountedCall[]} calls
   */
  constructor(tree, column, byStack, calls = []) {
    this.tree = tree;
    this.column = column;
    this.byStack = byStack;
    /** By function. */
    this.self = new Float64Array(data.functions.length);
    this.whole = addByFunction(this.self, tree, byStack);
    this.calls = calls;
    /** By function, how often it was called. */
    this.counts = new Float64Array(this.self.length);
    for (const { callee, count } of calls) this.counts[callee] += count;
  }

  /** By node, the cost of the samples that end there. */
  get own() {
    return (this.#own ??= byNode(this.tree, this.byStack));
  }

  /** By node, with all that it calls. */
  get under() {
    return (this.#under ??= addToCallers(this.tree, byNode(this.tree, this.byStack)));
  }

  /** By function. */
  get total() {
    return (this.#total ??= totalsOfFunctions(this));
  }

  /**
   * @param {number[]} columns
   * @param {Filter} filter
   */
  static of(columns, { threads, time: [from = 0, to = data.axis.slots] }) {
    const isChosen = (/** @type {number} */ thread) =>
      threads.length === 0 || threads.includes(thread);
    const byStack = new Float64Array(trees.all.leaves.length);
    for (const track of data.tracks) {
      if (columns.includes(track.column) && isChosen(track.thread))
        addTrack(byStack, track, from, to);
    }
    const calls = data.counts
      .filter(([[slot, thread]]) => slot >= from && slot < to && isChosen(thread))
      .map(([[, , caller, callee], count]) => ({ caller, callee, count }));
    return new Costs(trees.all, columns[0], byStack, data.exact?.calls ?? calls);
  }

  /**
   * The same costs in any of the trees.
   * @param {Tree} tree
   * @returns {Costs}
   */
  on(tree) {
    if (tree === this.tree) return this;
    const costs = this.#folded.get(tree) ?? new Costs(tree, this.column, this.byStack, this.calls);
    this.#folded.set(tree, costs);
    return costs;
  }

  /**
   * Of the samples whose stacks are marked.
   * @param {Uint8Array} marks
   */
  within(marks) {
    const byStack = this.byStack.slice();
    for (let stack = 0; stack < byStack.length; stack++) byStack[stack] *= marks[stack];
    return new Costs(this.tree, this.column, byStack);
  }

  /**
   * The functions that have cost or counted calls, the largest first.
   * @param {ArrayLike<number>} order
   */
  ranked(order) {
    const all = [...data.functions.keys()].filter(
      (func) => this.total[func] + this.counts[func] > 0,
    );
    return all.sort((a, b) => order[b] - order[a] || this.total[b] - this.total[a]);
  }

  /** Self cost by library, the largest first. */
  libraries() {
    const costs = new Float64Array(data.libraries.length);
    data.functions.forEach(({ library }, func) => {
      if (library !== null) costs[library] += this.self[func];
    });
    const all = data.libraries.map(({ name }, library) => ({ name, cost: costs[library] }));
    return all.filter(({ cost }) => cost > 0).sort((a, b) => b.cost - a.cost);
  }
}
