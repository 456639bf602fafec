// The flame graph. Its root is at the top, so that deep stacks begin in view.

import { cursor, hatch, isWanted, listen, outline, steer, wantedUnder } from "#boxes";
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
/** In pixels. A thinner box is drawn only if it has the middle of a pixel, and then fills that. */
const THIN = 3;
/** How many rows under the window are looked at, which gives the scroll bar its length. */
const [ROWS_AHEAD, THIN_ROWS_AHEAD] = [200, 10];
/** The share of the cost that a row of the trunk has, and how many rows are worth skipping. */
const [TRUNK, LONG_TRUNK] = [0.9, 12];
const ZOOM_MILLISECONDS = 180;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

const scroller = byId("flame");
const sheet = windowOn(scroller, () => draw());
/** @type {Box[]} */
let boxes = [];
/** Of those that are selected or match the search. @type {Branch | undefined} */
let widestWanted;
/** The path to a wanted box, which is drawn however thin it is. @type {Set<Branch>} */
const pinned = new Set();
/** The costs at the left and right edges. */
let span = [0, 1];
let glide = {
  root: /** @type {unknown} */ (null),
  from: span,
  to: span,
  since: 0,
  depth: 0,
  top: 0,
};

listen(sheet.canvas, () => boxes, true);

/** Returns the height of the rows. @param {number} top Where the window is. */
function layOut(top) {
  const width = scroller.clientWidth - 2 * MARGIN;
  const scale = width / (span[1] - span[0]);
  const xOf = (/** @type {number} */ cost) =>
    Math.max(0, Math.min(width, (cost - span[0]) * scale));
  const first = Math.floor((top - MARGIN) / ROW);
  const last = Math.ceil((top + scroller.clientHeight) / ROW);
  let deepest = 0;
  boxes = [];
  widestWanted = undefined;
  const pending = root().total > 0 ? [root()] : [];
  for (let branch = pending.pop(); branch; branch = pending.pop()) {
    let [left, right] = [xOf(branch.start), xOf(branch.start + branch.total)];
    const isThin = right - left < THIN;
    if (isThin) [left, right] = [Math.round(left), Math.round(right)];
    if (left === right && pinned.has(branch)) [left, right] = left > 0 ? [left - 1, left] : [0, 1];
    if (left === right) continue;
    deepest = Math.max(deepest, branch.depth);
    if (isWanted(branch.func) && branch.total > (widestWanted?.total ?? 0)) widestWanted = branch;
    if (branch.depth >= first && branch.depth <= last) {
      boxes.push({
        branch,
        x: MARGIN + left,
        y: MARGIN + branch.depth * ROW,
        width: right - left,
        height: ROW,
      });
    }
    if (branch.depth > last + (isThin ? THIN_ROWS_AHEAD : ROWS_AHEAD)) continue;
    for (const child of branch.children) pending.push(child);
  }
  if (pinned.size > 0)
    boxes.sort((a, b) => Number(pinned.has(a.branch)) - Number(pinned.has(b.branch)));
  return 2 * MARGIN + (deepest + 1) * ROW;
}

/** @param {number} [scrollTo] */
function draw(scrollTo) {
  if (scroller.hidden) return;
  const { pen, top } = sheet.begin(layOut(scrollTo ?? scroller.scrollTop), scrollTo);
  // The rows may end before that place.
  if (scrollTo !== undefined && Math.abs(top - scrollTo) >= 1) layOut(top);
  const zoomed = root().follow(state.zoom);
  const text = themed("text");
  for (const box of boxes) {
    box.y -= top;
    const { branch, x, y, width } = box;
    pen.fillStyle = colour(branch.func, branch.depth < zoomed.depth ? 0.6 : 0);
    if (width < 6) {
      pen.fillRect(x, y, width <= THIN ? width : width - 1, ROW - 1);
      hatch(pen, box);
      continue;
    }
    pen.beginPath();
    pen.roundRect(x, y, width - 1, ROW - 1, 2.5);
    pen.fill();
    hatch(pen, box);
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
  draw(glide.top);
  if (progress < 1) requestAnimationFrame(animate);
}

/** Where the window goes for a zoom: its callees must be in view. @param {number} depth */
function topFor(depth) {
  if (depth > 0) {
    const y = depth * ROW - scroller.scrollTop;
    const isInView = y >= 0 && y < 0.6 * scroller.clientHeight;
    return isInView ? scroller.scrollTop : Math.max(0, depth - 3) * ROW;
  }
  if (state.upward || state.focus >= 0) return 0;
  // Rows that only start the program, as a runtime's many do, are skipped.
  let trunk = root();
  while (trunk.depth < ROWS_AHEAD && trunk.children[0]?.total >= TRUNK * root().total)
    trunk = trunk.children[0];
  return trunk.depth > LONG_TRUNK ? (trunk.depth - 4) * ROW : 0;
}

/** Brings a new selection or search into view. */
const revealWanted = derived(
  () => [matches(), state.selected],
  () => {
    pinned.clear();
    draw();
    const isSought = matches() || state.selected >= 0;
    if (!isSought || boxes.some(({ branch }) => isWanted(branch.func))) return;
    const wanted = widestWanted ?? wantedUnder(root().follow(state.zoom));
    for (let step = wanted ?? null; step; step = step.parent) pinned.add(step);
    if (wanted) reveal(wanted.depth, true);
  },
);

export function render() {
  const { start, total, depth } = root().follow(state.zoom);
  const to = [start, start + total];
  const isNewTree = glide.root !== root();
  if (!isNewTree && String(to) === String(glide.to) && depth === glide.depth) {
    revealWanted();
    return draw();
  }
  pinned.clear();
  glide = {
    root: root(),
    from: span,
    to,
    since: isNewTree || stillness.matches ? -Infinity : performance.now(),
    depth,
    top: topFor(depth),
  };
  animate();
  if (depth === 0 && isNewTree) revealWanted();
}

/**
 * @param {number} depth
 * @param {boolean} [withCallees]
 */
function reveal(depth, withCallees) {
  const y = MARGIN + depth * ROW;
  const lowest = withCallees ? y - 4 * ROW : y + 3 * ROW - scroller.clientHeight;
  glide.top = Math.max(0, lowest, Math.min(scroller.scrollTop, y - 2 * ROW));
  draw(glide.top);
}

/** @param {string} key */
export function press(key) {
  const isUsed = steer(key);
  if (isUsed) reveal(cursor().depth);
  return isUsed;
}
