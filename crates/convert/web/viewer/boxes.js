// What the flame graph and the treemap share: each box is a branch, to point at or move to.

import { describe, showTooltip } from "#look";
import { root, state, update } from "#state";

/**
 * @import { Branch } from "#branches"
 * @typedef {{ branch: Branch, x: number, y: number, width: number, height: number }} Box
 */

/** The path that the arrow keys start from. @type {number[]} */
let cursorPath = [];

export function cursor() {
  const branch = root().follow(cursorPath);
  return branch.func === state.selected ? branch : root().follow(state.zoom);
}

/**
 * @param {Branch} branch
 * @param {boolean} zooms
 * @param {"step" | "passing"} [kind]
 */
export function choose(branch, zooms, kind) {
  cursorPath = branch.path;
  const isInside = state.zoom.every((func, depth) => func === cursorPath[depth]);
  update({ selected: branch.func, zoom: zooms || !isInside ? cursorPath : state.zoom }, kind);
}

/**
 * Returns whether the key meant something.
 * @param {string} key
 */
export function steer(key) {
  if (key === "Enter") choose(cursor(), true);
  else if (key.startsWith("Arrow")) choose(cursor().neighbour(key) ?? cursor(), false, "passing");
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
    showTooltip(event, branch ? describe(branch.func, branch.total) : []);
  });
  canvas.addEventListener("mouseleave", (event) => showTooltip(event, []));
  canvas.addEventListener("click", (event) => {
    const branch = at(event);
    if (branch) choose(branch, clickZooms || event.detail === 2);
    else update({ selected: -1 });
  });
}

/**
 * Rings the boxes of the selected function, and the cursor's most.
 * @param {CanvasRenderingContext2D} pen
 * @param {Box[]} boxes
 */
export function outline(pen, boxes) {
  const current = cursor();
  for (const { branch, x, y, width, height } of boxes) {
    if (branch.func !== state.selected || branch.func < 0) continue;
    pen.lineWidth = branch === current ? 2 : 1;
    pen.beginPath();
    pen.roundRect(x + 0.5, y + 0.5, Math.max(width - 2, 0.5), Math.max(height - 2, 0.5), 2);
    pen.stroke();
  }
}
