// The numbers of the page. They follow the timeline's selection, so they are added up here.

import { data, samples, trees } from "#data";

/**
 * @import { FoldedTree, Tree } from "#trees"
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

/** The costs of some samples of one event. */
export class Costs {
  /** @type {Map<Tree, Costs>} */
  #folded = new Map();

  /**
   * @param {Tree} tree
   * @param {number} column Which of a call graph's costs are theirs.
   * @param {Float64Array} own The cost of the samples that end at each node.
   * @param {CountedCall[]} calls
   */
  constructor(tree, column, own, calls = []) {
    const { size, parent, end, func } = tree;
    const total = own.slice();
    for (let node = size - 1; node > 0; node--) {
      if (total[node] > 0) total[parent[node]] += total[node];
    }
    const self = new Float64Array(data.functions.length);
    const inclusive = new Sums(tree, self.length);
    for (let node = 1; node < size; node = total[node] > 0 ? node + 1 : end[node]) {
      self[func[node]] += own[node];
      inclusive.add(func[node], node, total[node]);
    }
    this.tree = tree;
    this.column = column;
    this.whole = total[0];
    this.nodes = { own, total };
    /** By function. */
    this.self = self;
    /** By function. */
    this.total = data.exact
      ? Float64Array.from(data.exact.totals, (it) => it[column])
      : inclusive.costs;
    // No call graph states it.
    const outside = trees.all.func[data.folds.outside];
    this.total[outside] = inclusive.costs[outside];
    this.calls = calls;
    /** By function, how often it was called. */
    this.counts = new Float64Array(self.length);
    for (const { callee, count } of calls) this.counts[callee] += count;
  }

  /**
   * @param {number[]} columns
   * @param {Filter} filter
   */
  static of(columns, { threads, time: [from = 0, to = data.axis.slots] }) {
    const { slot, node, weight } = samples;
    const isChosen = (/** @type {number} */ thread) =>
      threads.length === 0 || threads.includes(thread);
    const own = new Float64Array(trees.all.size);
    for (const { column, thread, start, end, scale } of data.tracks) {
      if (!columns.includes(column) || !isChosen(thread)) continue;
      for (let row = start; row < end && slot[row] < to; row++) {
        if (slot[row] >= from) own[node[row]] += weight[row] * (scale ?? 1);
      }
    }
    const calls = data.counts
      .filter(([[slot, thread]]) => slot >= from && slot < to && isChosen(thread))
      .map(([[, , caller, callee], count]) => ({ caller, callee, count }));
    return new Costs(trees.all, columns[0], own, data.exact?.calls ?? calls);
  }

  /**
   * The same costs in a tree that was folded from theirs, or in theirs.
   * @param {Tree | FoldedTree} tree
   * @returns {Costs}
   */
  on(tree) {
    if (!("targets" in tree)) return this;
    let folded = this.#folded.get(tree);
    if (!folded) {
      const own = new Float64Array(tree.size);
      this.nodes.own.forEach((cost, node) => (own[tree.targets[node]] += cost));
      this.#folded.set(tree, (folded = new Costs(tree, this.column, own, this.calls)));
    }
    return folded;
  }

  /**
   * Of the samples whose nodes are marked.
   * @param {Uint8Array} marks
   */
  within(marks) {
    const own = this.nodes.own.slice();
    for (let node = 0; node < own.length; node++) own[node] *= marks[node];
    return new Costs(this.tree, this.column, own);
  }

  /** @param {Uint8Array} marks */
  sumWithin(marks) {
    const { own } = this.nodes;
    let sum = 0;
    for (let node = 0; node < own.length; node++) sum += own[node] * marks[node];
    return sum;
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
