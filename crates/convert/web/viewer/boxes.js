// What the flame graph and the treemap share: each box is a branch, to point at or move to.

import { data } from "#data";
import { describe, hatching, showTooltip } from "#look";
import { stacksWith } from "#nodes";
import {
  derived,
  matches,
  pathCosts,
  pathWaiting,
  root,
  state,
  treeOf,
  unfoldedCosts,
  update,
} from "#state";

/**
 * @import { Branch } from "#branches"
 * @import { Costs } from "#costs"
 * @typedef {{ branch: Branch, x: number, y: number, width: number, height: number }} Box
 */

/** The path that the arrow keys start from. @type {number[]} */
let cursorPath = [];

const waitingTree = treeOf(pathWaiting);
const wantedTree = treeOf(
  derived(
    () => [pathCosts(), state.selected, matches()],
    () =>
      pathCosts().within(stacksWith(pathCosts().tree, [...data.functions.keys()].filter(isWanted))),
  ),
);

/** Whether it is selected, or else matches the search. @param {number} func */
export function isWanted(func) {
  return func >= 0 && (state.selected >= 0 ? func === state.selected : matches()?.[func] === true);
}

/** Whether there are wanted functions with cost, and all are folded out of the boxes. */
export function isWantedFolded() {
  const hasWanted = (/** @type {Costs} */ { total }) =>
    total.some((cost, func) => cost > 0 && isWanted(func));
  return hasWanted(unfoldedCosts()) && !hasWanted(pathCosts());
}

/** A large box of a wanted function, at or under another box. @param {Branch} start */
export function wantedUnder(start) {
  // Every stack of that tree has such a function, so its widest boxes lead to one.
  let branch = wantedTree().twinOf(start);
  while (branch && !isWanted(branch.func)) branch = branch.children[0];
  return branch && root().follow(branch.path);
}

/** A box of the selected function, wherever that was selected. */
export function cursor() {
  const last = root().follow(cursorPath);
  if (last.func === state.selected) return last;
  const zoomed = root().follow(state.zoom);
  return state.selected < 0 ? zoomed : (wantedUnder(zoomed) ?? wantedUnder(root()) ?? zoomed);
}

/**
 * @param {Branch} branch
 * @param {boolean} zooms
 * @param {string} [gesture]
 */
export function choose(branch, zooms, gesture) {
  cursorPath = branch.path;
  const isInside = state.zoom.every((func, depth) => func === cursorPath[depth]);
  update({ selected: branch.func, zoom: zooms || !isInside ? cursorPath : state.zoom }, gesture);
}

/**
 * Returns whether the key meant something.
 * @param {string} key
 */
export function steer(key) {
  if (key === "Enter") choose(cursor(), true);
  else if (key.startsWith("Arrow")) choose(cursor().neighbour(key) ?? cursor(), false, "arrows");
  else return false;
  return true;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {() => Box[]} boxes The later ones lie on top.
 * @param {boolean} clickZooms
 */
export function listen(canvas, boxes, clickZooms) {
  const at = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
    boxes().findLast(({ x, y, width, height }) => {
      return offsetX >= x && offsetX < x + width && offsetY >= y && offsetY < y + height;
    })?.branch;
  canvas.addEventListener("mousemove", (event) => {
    const branch = at(event);
    showTooltip(event, branch ? describe(branch.func, branch, waitingIn(branch)) : []);
  });
  canvas.addEventListener("mouseleave", (event) => showTooltip(event, []));
  canvas.addEventListener("click", (event) => {
    const branch = at(event);
    if (branch) choose(branch, clickZooms || event.detail === 2);
    else update({ selected: -1 });
  });
}

/** @param {Branch} branch */
function waitingIn(branch) {
  return waitingTree()?.twinOf(branch)?.total ?? 0;
}

/**
 * Hatches as much of a box as its cost is blocked time.
 * @param {CanvasRenderingContext2D} pen
 * @param {Box} box
 */
export function hatch(pen, { branch, x, y, width, height }) {
  const part = (width * waitingIn(branch)) / branch.total;
  if (part === 0) return;
  pen.fillStyle = hatching();
  pen.fillRect(x + width - part, y, part, height);
}

/**
 * Rings the boxes of the selected function, and the cursor's most.
 * @param {CanvasRenderingContext2D} pen
 * @param {Box[]} boxes
 */
export function outline(pen, boxes) {
  const current = root().follow(cursorPath);
  for (const { branch, x, y, width, height } of boxes) {
    if (branch.func !== state.selected || branch.func < 0) continue;
    pen.lineWidth = branch === current ? 2 : 1;
    pen.beginPath();
    pen.roundRect(x + 0.5, y + 0.5, Math.max(width - 2, 0.5), Math.max(height - 2, 0.5), 2);
    pen.stroke();
  }
}
