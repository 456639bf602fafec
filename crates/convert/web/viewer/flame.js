// The flame graph. Its root is at the top, so that deep stacks begin in view.

import { cursor, listen, outline, steer } from "#boxes";
import { byId, windowOn } from "#dom";
import { fit } from "#labels";
import { colour, percent, shortName, themed } from "#look";
import { derived, matches, root, state } from "#state";

/**
 * @import { Box } from "#boxes"
 * @import { Branch } from "#branches"
 */

const ROW = 20;
const MARGIN = 6;
/** In pixels. */
const THINNEST = 0.4;
/** How many rows under the window are looked at, which gives the scroll bar its length. */
const ROWS_AHEAD = 200;
/** The share of the cost that a row of the trunk has, and how many rows are worth skipping. */
const [TRUNK, LONG_TRUNK] = [0.9, 12];
const ZOOM_MILLISECONDS = 180;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

const scroller = byId("flame");
const sheet = windowOn(scroller, draw);
/** @type {Box[]} */
let boxes = [];
/** Of those that are selected or match the search. @type {Branch | undefined} */
let widestWanted;
/** The costs at the left and right edges. */
let span = [0, 1];
let glide = { root: /** @type {unknown} */ (null), from: span, to: span, since: 0 };

listen(sheet.canvas, () => boxes, true);

/** @param {Branch} branch */
function isWanted({ func }) {
  return func >= 0 && (state.selected >= 0 ? func === state.selected : matches()?.[func]);
}

function layOut() {
  const width = scroller.clientWidth - 2 * MARGIN;
  const scale = width / (span[1] - span[0]);
  const first = Math.floor((scroller.scrollTop - MARGIN) / ROW);
  const last = Math.ceil((scroller.scrollTop + scroller.clientHeight) / ROW);
  let deepest = 0;
  boxes = [];
  widestWanted = undefined;
  const pending = root().total > 0 ? [root()] : [];
  for (let branch = pending.pop(); branch; branch = pending.pop()) {
    const left = Math.max(0, (branch.start - span[0]) * scale);
    const right = Math.min(width, (branch.start + branch.total - span[0]) * scale);
    if (right - left < THINNEST) continue;
    deepest = Math.max(deepest, branch.depth);
    if (isWanted(branch) && branch.total > (widestWanted?.total ?? 0)) widestWanted = branch;
    if (branch.depth >= first && branch.depth <= last) {
      boxes.push({
        branch,
        x: MARGIN + left,
        y: MARGIN + branch.depth * ROW,
        width: right - left,
        height: ROW,
      });
    }
    if (branch.depth > last + ROWS_AHEAD) continue;
    for (const child of branch.children) {
      if (child.total * scale < THINNEST) break;
      pending.push(child);
    }
  }
  return 2 * MARGIN + (deepest + 1) * ROW;
}

function draw() {
  if (scroller.hidden) return;
  const { pen, top } = sheet.begin(layOut());
  const zoomed = root().follow(state.zoom);
  const text = themed("text");
  for (const box of boxes) {
    box.y -= top;
    const { branch, x, y, width } = box;
    pen.fillStyle = colour(branch.func, branch.depth < zoomed.depth ? 0.6 : 0);
    if (width < 6) {
      pen.fillRect(x, y, width - Math.min(width / 4, 1), ROW - 1);
      continue;
    }
    pen.beginPath();
    pen.roundRect(x, y, width - 1, ROW - 1, 2.5);
    pen.fill();
    if (width < 28) continue;
    pen.fillStyle = text;
    const label = fit(pen, shortName(branch.func), width - 9);
    pen.fillText(label, x + 5, y + ROW / 2);
    if (width - pen.measureText(label).width > 64) {
      const share = percent(branch.total);
      pen.globalAlpha = 0.62;
      pen.fillText(share, x + width - 6 - pen.measureText(share).width, y + ROW / 2);
      pen.globalAlpha = 1;
    }
  }
  pen.strokeStyle = text;
  outline(pen, boxes);
}

function animate() {
  const progress = Math.min(1, (performance.now() - glide.since) / ZOOM_MILLISECONDS);
  const eased = 1 - (1 - progress) ** 3;
  span = glide.to.map((to, edge) => glide.from[edge] + (to - glide.from[edge]) * eased);
  draw();
  if (progress < 1) requestAnimationFrame(animate);
}

/** How many rows only start the program, as a runtime's many do. */
function trunkLength() {
  let branch = root();
  while (branch.depth < ROWS_AHEAD && branch.children[0]?.total >= TRUNK * root().total)
    branch = branch.children[0];
  return branch.depth;
}

/** Brings a new selection or search into view. */
const revealWanted = derived(
  () => [matches(), state.selected],
  () => {
    if (widestWanted && !boxes.some(({ branch }) => isWanted(branch)))
      reveal(widestWanted.depth, true);
  },
);

export function render() {
  const { start, total, depth } = root().follow(state.zoom);
  const to = [start, start + total];
  const isNewTree = glide.root !== root();
  if (!isNewTree && String(to) === String(glide.to)) {
    draw();
    return revealWanted();
  }
  glide = {
    root: root(),
    from: span,
    to,
    since: isNewTree || stillness.matches ? -Infinity : performance.now(),
  };
  animate();
  if (depth > 0) {
    reveal(depth);
  } else if (isNewTree) {
    const trunk = state.upward || state.focus >= 0 ? 0 : trunkLength();
    scroller.scrollTop = trunk > LONG_TRUNK ? (trunk - 4) * ROW : 0;
  }
}

/**
 * @param {number} depth
 * @param {boolean} [withCallees]
 */
function reveal(depth, withCallees) {
  const y = MARGIN + depth * ROW;
  const lowest = withCallees ? y - 4 * ROW : y + 3 * ROW - scroller.clientHeight;
  scroller.scrollTop = Math.max(lowest, Math.min(scroller.scrollTop, y - 2 * ROW));
}

/** @param {string} key */
export function press(key) {
  const isUsed = steer(key);
  if (isUsed) reveal(cursor().depth);
  return isUsed;
}
