// Finds the nodes of a function without a pass over all nodes, of which there can be millions.

import { data } from "#data";

/** @import { Tree } from "#trees" */

/** All nodes by function, and where those of each function begin. @param {Tree} tree */
function sortByFunction({ size, func }) {
  const starts = new Int32Array(data.functions.length + 1);
  for (let node = 1; node < size; node++) starts[func[node] + 1]++;
  for (let index = 1; index < starts.length; index++) starts[index] += starts[index - 1];
  const [nodes, free] = [new Int32Array(size), starts.slice()];
  for (let node = 1; node < size; node++) nodes[free[func[node]]++] = node;
  return { nodes, starts };
}

/** @type {Map<Tree, ReturnType<typeof sortByFunction>>} */
const indices = new Map();

/**
 * In order. The function -1 has the node above all stacks.
 * @type {(tree: Tree, func: number) => Int32Array}
 */
export function nodesOf(tree, func) {
  if (func < 0) return Int32Array.of(0);
  const index = indices.get(tree) ?? sortByFunction(tree);
  indices.set(tree, index);
  const { nodes, starts } = index;
  return nodes.subarray(starts[func], starts[func + 1]);
}

/** Those of them that are not within another. @type {typeof nodesOf} */
export function outermostNodesOf(tree, func) {
  let end = 0;
  return nodesOf(tree, func).filter((node) => node >= end && (end = tree.end[node]));
}

/** @type {(tree: Tree, node: number) => number[]} */
export function calleesOf({ end }, node) {
  const callees = [];
  for (let child = node + 1; child < end[node]; child = end[child]) callees.push(child);
  return callees;
}

/** The nodes that a function calls, in order. @type {typeof nodesOf} */
export function nodesCalledBy(tree, func) {
  return Int32Array.from([...nodesOf(tree, func)].flatMap((node) => calleesOf(tree, node))).sort();
}

/**
 * Marks the sampled stacks that have one of some functions.
 * @type {(tree: Tree, functions: number[]) => Uint8Array}
 */
export function stacksWith(tree, functions) {
  const [marks, { end, leaves }] = [new Uint8Array(tree.size), tree];
  for (const func of functions) {
    for (const node of nodesOf(tree, func)) {
      // What is marked already is a whole subtree.
      for (let inner = node; inner < end[node];) {
        if (marks[inner]) inner = end[inner];
        else marks[inner++] = 1;
      }
    }
  }
  const marked = new Uint8Array(leaves.length);
  for (let stack = 0; stack < leaves.length; stack++) marked[stack] = marks[leaves[stack]];
  return marked;
}
