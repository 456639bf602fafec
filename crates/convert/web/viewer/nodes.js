// Finds the nodes of a function without a pass over all nodes, of which there can be millions.

import { data, tree } from "#data";

/** All nodes by function, and where those of each function begin. */
function sortByFunction() {
  const { size, func } = tree;
  const starts = new Int32Array(data.functions.length + 1);
  for (let node = 1; node < size; node++) starts[func[node] + 1]++;
  for (let index = 1; index < starts.length; index++) starts[index] += starts[index - 1];
  const [nodes, free] = [new Int32Array(size), starts.slice()];
  for (let node = 1; node < size; node++) nodes[free[func[node]]++] = node;
  return { nodes, starts };
}

/** @type {ReturnType<typeof sortByFunction> | undefined} */
let index;

/** In order. The function -1 has the node above all stacks. @param {number} func */
export function nodesOf(func) {
  if (func < 0) return Int32Array.of(0);
  const { nodes, starts } = (index ??= sortByFunction());
  return nodes.subarray(starts[func], starts[func + 1]);
}

/** Those of them that are not within another. @param {number} func */
export function outermostNodesOf(func) {
  let end = 0;
  return nodesOf(func).filter((node) => node >= end && (end = tree.end[node]));
}

/** The nodes that a function calls, in order. @param {number} func */
export function nodesCalledBy(func) {
  const called = [];
  for (const node of nodesOf(func)) {
    for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) called.push(child);
  }
  return Int32Array.from(called).sort();
}

/** Marks the nodes whose stacks have one of some functions. @param {number[]} functions */
export function stacksWith(functions) {
  const [marks, { end }] = [new Uint8Array(tree.size), tree];
  for (const func of functions) {
    for (const node of nodesOf(func)) {
      // What is marked already is a whole subtree.
      for (let inner = node; inner < end[node];) {
        if (marks[inner]) inner = end[inner];
        else marks[inner++] = 1;
      }
    }
  }
  return marks;
}
