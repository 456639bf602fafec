// The flame graph. Its root is at the top, so that deep stacks begin in view.

import { cursor, listen, outline, steer } from "#boxes";
import { byId, windowOn } from "#dom";
import { fit } from "#labels";
import { colour, percent, shortName, themed } from "#look";
import { root, state } from "#state";

/** @import { Box } from "#boxes" */

const ROW = 20;
const MARGIN = 6;
/** In pixels. */
const THINNEST = 0.4;
/** How many rows under the window are looked at, which gives the scroll bar its length. */
const ROWS_AHEAD = 200;
const ZOOM_MILLISECONDS = matchMedia("(prefers-reduced-motion: reduce)").matches ? 0 : 180;

const scroller = byId("flame");
const sheet = windowOn(scroller, draw);
/** @type {Box[]} */
let boxes = [];
/** The costs at the left and right edges. */
let span = [0, 1];
let glide = { root: /** @type {unknown} */ (null), from: span, to: span, since: 0 };

listen(sheet.canvas, () => boxes, true);

function layOut() {
  const width = scroller.clientWidth - 2 * MARGIN;
  const scale = width / (span[1] - span[0]);
  const first = Math.floor((scroller.scrollTop - MARGIN) / ROW);
  const last = Math.ceil((scroller.scrollTop + scroller.clientHeight) / ROW);
  let deepest = 0;
  boxes = [];
  const pending = root().total > 0 ? [root()] : [];
  for (let branch = pending.pop(); branch; branch = pending.pop()) {
    const left = Math.max(0, (branch.start - span[0]) * scale);
    const right = Math.min(width, (branch.start + branch.total - span[0]) * scale);
    if (right - left < THINNEST) continue;
    deepest = Math.max(deepest, branch.depth);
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
  const progress = Math.min(1, (performance.now() - glide.since) / ZOOM_MILLISECONDS || 0);
  const eased = 1 - (1 - progress) ** 3;
  span = glide.to.map((to, edge) => glide.from[edge] + (to - glide.from[edge]) * eased);
  draw();
  if (progress < 1) requestAnimationFrame(animate);
}

export function render() {
  const { start, total, depth } = root().follow(state.zoom);
  const to = [start, start + total];
  if (glide.root === root() && String(to) === String(glide.to)) return draw();
  const isNewTree = glide.root !== root();
  glide = { root: root(), from: span, to, since: isNewTree ? -Infinity : performance.now() };
  animate();
  if (isNewTree || depth > 0) reveal(depth);
}

/** @param {number} depth */
function reveal(depth) {
  const y = MARGIN + depth * ROW;
  const lowest = y + 3 * ROW - scroller.clientHeight;
  scroller.scrollTop = Math.max(lowest, Math.min(scroller.scrollTop, y - 2 * ROW));
}

/** @param {string} key */
export function press(key) {
  const isUsed = steer(key);
  if (isUsed) reveal(cursor().depth);
  return isUsed;
}
