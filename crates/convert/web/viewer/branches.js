// Call trees by function, which grow only where they are looked at.

import { outermostNodesOf } from "#nodes";

/**
 * @import { Costs } from "#costs"
 * @import { Tree } from "#trees"
 * @typedef {{ costs: Costs, upward: boolean, unfolded: boolean }} Source
 */

/** The nearest caller that is another function. @type {(tree: Tree, node: number) => number} */
function callerOutside(tree, node) {
  const func = tree.func[node];
  while (tree.func[node] === func) node = tree.parent[node];
  return node;
}

/** A function, reached by one path. */
export class Branch {
  /** @type {Branch[] | undefined} */
  #children;
  /** The nodes that the path leads to. @type {number[]} */
  #nodes = [];
  /** The cost of the samples that reach each of them by this path. @type {number[]} */
  #flows = [];
  /** Of a root: its branches by those of other trees. @type {Map<Branch, Branch | undefined> | undefined} */
  #twins;
  /** Whether calls to itself were folded into it. It is known once it has its children. */
  isRecursive = false;
  total = 0;
  depth = 0;
  /** Where it begins when the costs of each level are laid side by side. */
  start = 0;

  /**
   * @param {Source} source
   * @param {number} func -1 for the top of a whole tree.
   * @param {Branch | null} parent
   */
  constructor(source, func, parent) {
    this.source = source;
    this.func = func;
    this.parent = parent;
    if (parent) this.depth = parent.depth + 1;
  }

  /**
   * The tree of all samples, or of the outermost calls of one function.
   * @param {Source} source
   * @param {number} func
   */
  static root(source, func) {
    const root = new Branch(source, func, null);
    for (const node of outermostNodesOf(source.costs.tree, func))
      root.#add(node, source.costs.under[node]);
    return root;
  }

  /** The most costly first. */
  get children() {
    return (this.#children ??= this.#grow());
  }

  /** The functions from the root, which is left out, to this one. */
  get path() {
    const path = [];
    for (let step = /** @type {Branch} */ (this); step.parent; step = step.parent)
      path.push(step.func);
    return path.reverse();
  }

  /**
   * As far as a path can be followed.
   * @param {number[]} path
   */
  follow(path) {
    /** @type {Branch} */
    let branch = this;
    for (const func of path) {
      const next = branch.children.find((child) => child.func === func);
      if (!next) break;
      branch = next;
    }
    return branch;
  }

  /**
   * The branch under this root that has the same path as one of another tree.
   * @param {Branch} other
   */
  twinOf(other) {
    const twins = (this.#twins ??= new Map());
    const unknown = [];
    for (; other.parent && !twins.has(other); other = other.parent) unknown.push(other);
    /** @type {Branch | undefined} */
    let twin = other.parent ? twins.get(other) : this;
    for (const step of unknown.reverse())
      twins.set(step, (twin = twin?.children.find(({ func }) => func === step.func)));
    return twin;
  }

  /**
   * Where an arrow key leads.
   * @param {string} key
   * @returns {Branch | undefined}
   */
  neighbour(key) {
    const siblings = this.parent?.children ?? [];
    const index = siblings.indexOf(this);
    if (key === "ArrowUp") return this.parent ?? undefined;
    if (key === "ArrowDown") return this.children[0];
    return siblings[index + (key === "ArrowLeft" ? -1 : 1)];
  }

  /** @type {(node: number, flow: number) => void} */
  #add(node, flow) {
    this.total += flow;
    // Samples that meet in a caller go on as one.
    if (this.#nodes.at(-1) === node) {
      this.#flows[this.#flows.length - 1] += flow;
    } else {
      this.#nodes.push(node);
      this.#flows.push(flow);
    }
  }

  #grow() {
    const { tree, under } = this.source.costs;
    /** @type {Map<number, Branch>} */
    const found = new Map();
    /** @type {(node: number, flow: number) => void} */
    const reach = (node, flow) => {
      if (node === 0 || flow === 0) return;
      if (tree.func[node] === this.func && !this.source.unfolded) {
        this.isRecursive = true;
        if (this.source.upward) return reach(callerOutside(tree, node), flow);
        // The loop below comes to this node too.
        return void this.#nodes.push(node);
      }
      let child = found.get(tree.func[node]);
      if (!child)
        found.set(tree.func[node], (child = new Branch(this.source, tree.func[node], this)));
      child.#add(node, flow);
    };
    if (!this.source.upward) {
      for (const node of this.#nodes) {
        for (let child = node + 1; child < tree.end[node]; child = tree.end[child])
          reach(child, under[child]);
      }
    } else if (this.func < 0) {
      const { own } = this.source.costs;
      for (let node = 1; node < own.length; node++) reach(node, own[node]);
    } else {
      for (let index = 0; index < this.#nodes.length; index++)
        reach(tree.parent[this.#nodes[index]], this.#flows[index]);
    }
    this.#nodes = this.#flows = [];

    const children = [...found.values()].sort((a, b) => b.total - a.total || a.func - b.func);
    children.reduce((start, child) => (child.start = start) + child.total, this.start);
    return children;
  }
}
