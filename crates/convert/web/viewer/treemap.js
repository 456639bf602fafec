// The treemap: each function is a box around what it calls, and its area is its cost.

import { hatch, listen, outline, steer } from "#boxes";
import { begin, byId, html } from "#dom";
import { fit } from "#labels";
import { colour, matchColour, percent, shortName, themed } from "#look";
import { stacksWith } from "#nodes";
import { derived, matches, pathCosts, root, state, treeOf } from "#state";

/**
 * @import { Box } from "#boxes"
 * @import { Branch } from "#branches"
 * @typedef {Omit<Box, "branch">} Area
 */

const HEADING = 18;
/** In square pixels. */
const SMALLEST = 40;
/** A function that passes this share of its cost to one callee only leads there. */
const PASSING = 0.9;

const canvas = byId("treemap").appendChild(html("canvas", {}));
/** @type {(Box & { via: number })[]} */
let boxes = [];

const matchingTree = treeOf(
  derived(
    () => [pathCosts(), matches()],
    () => {
      const [found, costs] = [matches(), pathCosts()];
      return (
        found &&
        costs.within(
          stacksWith(
            costs.tree,
            [...found.keys()].filter((it) => found[it]),
          ),
        )
      );
    },
  ),
);

listen(canvas, () => boxes, false);

/**
 * Divides an area into strips of boxes that are nearly square. The rest is self cost, and
 * callees that are too small.
 * @param {Branch} parent
 * @param {Area} area
 */
function divide(parent, { x, y, width, height }) {
  const scale = (width * height) / parent.total;
  const branches = parent.children.filter(({ total }) => total * scale >= SMALLEST);
  const placed = [];
  for (let first = 0; first < branches.length;) {
    const side = Math.min(width, height);
    let [next, thickness, worst] = [first, 0, Infinity];
    for (; next < branches.length; next++) {
      const wider = thickness + (branches[next].total * scale) / side;
      const [longest, shortest] = [first, next].map(
        (index) => (branches[index].total * scale) / wider,
      );
      const ratio = Math.max(longest / wider, wider / shortest);
      if (ratio > worst) break;
      [thickness, worst] = [wider, ratio];
    }
    const isColumn = width >= height;
    let along = 0;
    for (const branch of branches.slice(first, next)) {
      const length = (branch.total * scale) / thickness;
      placed.push(
        isColumn
          ? { branch, x, y: y + along, width: thickness, height: length }
          : { branch, x: x + along, y, width: length, height: thickness },
      );
      along += length;
    }
    if (isColumn) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    first = next;
  }
  return { callees: placed, rest: { x, y, width, height } };
}

/**
 * Borders would use up the area of a long chain of calls, so a box stands for the chain's end.
 * @param {Box} box
 */
function shortcut(box) {
  let { branch } = box;
  while (branch.func !== state.selected && !matches()?.[branch.func]) {
    const [next] = branch.children;
    if (!next || next.total < PASSING * box.branch.total || state.upward) break;
    if (matchesWithin(next) < matchesWithin(branch)) break;
    branch = next;
  }
  return { ...box, branch, via: branch.depth - box.branch.depth };
}

/**
 * The cost of the samples that reach a box and have a match.
 * @param {Branch} branch
 */
function matchesWithin(branch) {
  return matchingTree()?.twinOf(branch)?.total ?? 0;
}

/**
 * Colours a part of an area for the matches in it that have no box.
 * @type {(pen: CanvasRenderingContext2D, branch: Branch, callees: Box[], area: Area) => void}
 */
function markMatches(pen, branch, callees, { x, y, width, height }) {
  const found = matches();
  if (!found || [root().func, ...branch.path].some((func) => found[func])) return;
  const left = (/** @type {(branch: Branch) => number} */ cost) =>
    callees.reduce((left, callee) => left - cost(callee.branch), cost(branch));
  const part = left(matchesWithin) / left(({ total }) => total);
  if (!(part > 0)) return;
  const rise = Math.max(2, part * (height - 1));
  pen.fillStyle = matchColour();
  pen.fillRect(x, y + height - 1 - rise, Math.max(2, width - 1), rise);
}

const hasHeading = (/** @type {Area} */ { width, height }) => width >= 56 && height >= 2 * HEADING;

export function render() {
  const { pen, width, height } = begin(canvas);
  const top = root().follow(state.zoom);
  boxes =
    top.total > 0
      ? [{ branch: top, x: 6, y: 6, width: width - 11, height: height - 11, via: 0 }]
      : [];
  const [text, border] = [themed("text"), themed("card")];
  for (const box of boxes) {
    const { branch, x, y, width, height, via } = box;
    const heading = hasHeading(box) ? HEADING : 2;
    const inside = { x: x + 2, y: y + heading, width: width - 4, height: height - heading - 2 };
    const hasRoom = Math.min(inside.width, inside.height) >= 14;
    const { callees, rest } = hasRoom ? divide(branch, inside) : { callees: [], rest: box };
    // A small box with a name says more than one that is filled with boxes without.
    const isOpen = callees.length > 0 && (hasHeading(box) || width < 40 || height < 16);
    if (isOpen) for (const callee of callees) boxes.push(shortcut(callee));

    pen.beginPath();
    pen.roundRect(x, y, width - 1, height - 1, Math.min(3, width / 8, height / 8));
    pen.fillStyle = colour(branch.func, isOpen && branch.depth % 2 === 1 ? 0.35 : 0);
    pen.fill();
    markMatches(pen, branch, isOpen ? callees : [], isOpen ? rest : box);
    hatch(pen, isOpen ? { ...box, height: heading } : box);
    pen.strokeStyle = border;
    pen.stroke();
    if (width < 40 || height < 16) continue;
    const share = width > 130 ? percent(branch.total) : "";
    const lead = via > 0 && width > 90 ? "⋯ " : "";
    const room = width - 10 - pen.measureText(`${lead}${share && `  ${share}`}`).width;
    pen.fillStyle = text;
    pen.fillText(lead + fit(pen, shortName(branch.func), room), x + 4, y + HEADING / 2);
    pen.globalAlpha = 0.62;
    pen.fillText(share, x + width - 6 - pen.measureText(share).width, y + HEADING / 2);
    pen.globalAlpha = 1;
  }
  pen.strokeStyle = text;
  outline(pen, boxes);
}

export const press = steer;
