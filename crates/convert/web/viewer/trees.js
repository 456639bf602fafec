// Stacks as trees of lines of functions: with every frame, and as the report folds them.

/**
 * Node 0 is above all stacks, and has the function -1. A node is followed by all that it calls, up
 * to its `end`. The sampled stacks have the same numbers in all trees, and `leaves` has the node that
 * takes the self cost of each.
 * @typedef {{ size: number, parent: Int32Array, end: Int32Array, func: Int32Array, place: Int32Array, leaves: Int32Array }} Tree
 */

/** The steps that `src/html/folds.rs` writes. A greater one leads up by the difference. */
const [NOWHERE, OUTSIDE, ITSELF] = [0, 1, 2];

/**
 * @param {Int32Array} rises How many levels above the node before it each node's parent is.
 * @param {Int32Array} place
 * @param {Int32Array} functions By place.
 * @param {Int32Array} leaves
 * @returns {Tree}
 */
export function growTree(rises, place, functions, leaves) {
  const size = place.length;
  const parent = new Int32Array(size);
  const end = new Int32Array(size).fill(size);
  const func = new Int32Array(size).fill(-1);
  for (let node = 1; node < size; node++) {
    let above = node - 1;
    for (let rise = rises[node]; rise > 0; rise--) {
      end[above] = node;
      above = parent[above];
    }
    parent[node] = above;
    func[node] = functions[place[node]];
  }
  return { size, parent, end, func, place, leaves };
}

/**
 * Replaces each node's step by the node that it leads to, or by -1.
 * @type {(tree: Tree, steps: Int32Array, outside: number) => Int32Array}
 */
function follow({ end }, steps, outside) {
  const path = [0];
  for (let node = 0, depth = 0; node < steps.length; node++) {
    while (end[path[depth]] <= node) depth--;
    path[++depth] = node;
    const step = steps[node];
    steps[node] = step === NOWHERE ? -1 : step === OUTSIDE ? outside : path[depth - step + ITSELF];
  }
  return steps;
}

/**
 * @param {Tree} tree
 * @param {Int32Array} toCallers The step from each node that is kept to its caller.
 * @param {Int32Array} toTargets The step from each node to the one that takes its self cost.
 * @param {number} outside The node of `[outside the project]`.
 * @returns {Tree}
 */
export function foldTree(tree, toCallers, toTargets, outside) {
  const callers = follow(tree, toCallers, outside);
  // It goes first, whatever its number is. Every other node comes after its caller.
  callers[outside] = -1;
  // A node's size gives way to where its next callee goes.
  const sizes = new Int32Array(tree.size).fill(1);
  for (let node = tree.size - 1; node > 0; node--) {
    if (callers[node] >= 0) sizes[callers[node]] += sizes[node];
  }
  const size = sizes[0] + sizes[outside];
  const [parent, end, func, place] = [0, 0, 0, 0].map(() => new Int32Array(size));
  [end[0], func[0], sizes[0]] = [size, -1, 1];
  const positions = new Int32Array(tree.size);
  /** @type {(node: number, caller: number) => void} */
  const put = (node, caller) => {
    const at = sizes[caller];
    end[at] = sizes[caller] = at + sizes[node];
    sizes[node] = at + 1;
    positions[node] = at;
    parent[at] = positions[caller];
    func[at] = tree.func[node];
    place[at] = tree.place[node];
  };
  put(outside, 0);
  for (let node = 1; node < tree.size; node++) {
    if (callers[node] >= 0) put(node, callers[node]);
  }
  const targets = follow(tree, toTargets, outside);
  const leaves = tree.leaves.map((node) => positions[targets[node]]);
  return { size, parent, end, func, place, leaves };
}
