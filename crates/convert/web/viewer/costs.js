// The numbers of the page. They follow the timeline's selection, so they are added up here.

import { data, samples, tree } from "#data";

/** @typedef {{ event: number, threads: number[], time: number[] }} Filter */

/** Adds up costs by key, and counts a sample once however often its stack has the key. */
export class Sums {
  /** @param {number} keys */
  constructor(keys) {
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
    this.counted[key] = tree.end[node];
  }
}

/** The costs of some samples of one event. */
export class Costs {
  /**
   * @param {number} event
   * @param {Float64Array} own The cost of the samples that end at each node.
   */
  constructor(event, own) {
    const { size, parent, end, func } = tree;
    const total = own.slice();
    for (let node = size - 1; node > 0; node--) total[parent[node]] += total[node];
    const self = new Float64Array(data.functions.length);
    const inclusive = new Sums(self.length);
    for (let node = 1; node < size; node = total[node] > 0 ? node + 1 : end[node]) {
      self[func[node]] += own[node];
      inclusive.add(func[node], node, total[node]);
    }
    this.event = event;
    this.whole = total[0];
    this.nodes = { own, total };
    /** By function. */
    this.self = self;
    /** By function. */
    this.total = data.exact
      ? Float64Array.from(data.exact.totals, (it) => it[event])
      : inclusive.costs;
  }

  /** @param {Filter} filter */
  static of({ event, threads, time: [from = 0, to = data.slots] }) {
    const { slot, node, weight } = samples;
    const own = new Float64Array(tree.size);
    for (const track of data.tracks) {
      if (track.event !== event || (threads.length > 0 && !threads.includes(track.thread)))
        continue;
      for (let row = track.start; row < track.end && slot[row] < to; row++) {
        if (slot[row] >= from) own[node[row]] += weight[row];
      }
    }
    return new Costs(event, own);
  }

  /**
   * Of the samples whose nodes are marked.
   * @param {Uint8Array} marks
   */
  within(marks) {
    return new Costs(
      this.event,
      this.nodes.own.map((cost, node) => cost * marks[node]),
    );
  }

  /** @param {Uint8Array} marks */
  sumWithin(marks) {
    return this.nodes.own.reduce((sum, cost, node) => sum + cost * marks[node], 0);
  }

  /**
   * The functions that have cost, the largest first.
   * @param {ArrayLike<number>} order
   */
  ranked(order) {
    const all = [...data.functions.keys()].filter((func) => this.total[func] > 0);
    return all.sort((a, b) => order[b] - order[a] || this.total[b] - this.total[a]);
  }

  /** Self cost by library, the largest first. */
  libraries() {
    const costs = new Float64Array(data.libraries.length);
    data.functions.forEach(({ library }, func) => {
      if (library !== null) costs[library] += this.self[func];
    });
    const all = data.libraries.map((name, library) => ({ name, cost: costs[library] }));
    return all.filter(({ cost }) => cost > 0).sort((a, b) => b.cost - a.cost);
  }
}

/**
 * Marks the nodes whose stacks have a wanted function.
 * @param {(func: number) => unknown} isWanted
 */
export function stacksWith(isWanted) {
  const marks = new Uint8Array(tree.size);
  for (let node = 1; node < tree.size; node++) {
    if (!isWanted(tree.func[node])) continue;
    marks.fill(1, node, tree.end[node]);
    node = tree.end[node] - 1;
  }
  return marks;
}
