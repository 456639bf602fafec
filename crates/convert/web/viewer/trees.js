// Stacks as trees of lines of functions: with every frame, and as the report folds them.

/**
 * Node 0 is above all stacks, and has the function -1. A node is followed by all that it calls, up
 * to its `end`.
 * @typedef {{ size: number, parent: Int32Array, end: Int32Array, func: Int32Array, place: Int32Array }} Tree
 * @typedef {Tree & { targets: Int32Array }} FoldedTree
 *   For each node of the unfolded tree, `targets` has the one that takes its self cost.
 */

/** The steps that `src/html/folds.rs` writes. A greater one leads up by the difference. */
const [NOWHERE, OUTSIDE, ITSELF] = [0, 1, 2];

/**
 * @param {Int32Array} rises How many levels above the node before it each node's parent is.
 * @param {Int32Array} place
 * @param {Int32Array} functions By place.
 * @returns {Tree}
 */
export function growTree(rises, place, functions) {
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
  return { size, parent, end, func, place };
}

/**
 * The node that each node's step leads to, or -1.
 * @type {(tree: Tree, steps: Int32Array, outside: number) => Int32Array}
 */
function follow({ end }, steps, outside) {
  const path = [0];
  return steps.map((step, node) => {
    while (end[path[path.length - 1]] <= node) path.pop();
    path.push(node);
    if (step === NOWHERE) return -1;
    return step === OUTSIDE ? outside : path[path.length - 1 - (step - ITSELF)];
  });
}

/**
 * @param {Tree} tree
 * @param {Int32Array} toCallers The step from each node that is kept to its caller.
 * @param {Int32Array} toTargets The step from each node to the one that takes its self cost.
 * @param {number} outside The node of `[outside the project]`.
 * @returns {FoldedTree}
 */
export function foldTree(tree, toCallers, toTargets, outside) {
  const callers = follow(tree, toCallers, outside);
  callers[outside] = 0;
  // Each comes after its caller.
  const kept = [outside];
  callers.forEach((caller, node) => caller >= 0 && node !== outside && kept.push(node));
  const sizes = new Int32Array(tree.size).fill(1);
  for (const node of kept.toReversed()) sizes[callers[node]] += sizes[node];

  const size = sizes[0];
  const [parent, end, func, place] = [0, size, -1, 0].map((it) => new Int32Array(size).fill(it));
  // Where each node goes, and where its next callee does.
  const [positions, free] = [new Int32Array(tree.size), new Int32Array(tree.size).fill(1)];
  for (const node of kept) {
    const [caller, at] = [callers[node], free[callers[node]]];
    positions[node] = at;
    free[node] = at + 1;
    end[at] = free[caller] = at + sizes[node];
    parent[at] = positions[caller];
    func[at] = tree.func[node];
    place[at] = tree.place[node];
  }
  const targets = follow(tree, toTargets, outside).map((node) => (node < 0 ? 0 : positions[node]));
  return { size, parent, end, func, place, targets };
}
