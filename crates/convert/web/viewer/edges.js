// The arrows of the call graph, with labels that cover neither each other nor a box.

import { ruler, svg } from "#dom";

/**
 * @import { Point } from "#layers"
 * @typedef {{ points: Point[], isReversed: boolean }} Route
 * @typedef {{ x1: number, y1: number, x2: number, y2: number }} Hop From one layer to the next.
 * @typedef {{ x: number, y: number, width: number, height: number }} Patch Around its centre.
 * @typedef {{ route: Route, label: string, title: string, share: number, className: string }} Arrow
 */

/** Of a box, and of a label. */
export const HEIGHT = 38;
const LABEL_HEIGHT = 14;

/**
 * Edges leave and reach a box apart from each other, in the order of where they go.
 * @type {(point: Point, other: Point, others: Point[]) => number}
 */
function port(point, other, others) {
  const rank = others.toSorted((a, b) => a.x - b.x).indexOf(other);
  return point.x + point.width * 0.8 * ((rank + 1) / (others.length + 1) - 0.5);
}

/** @type {(route: Route) => Hop[]} */
function hopsOf({ points, isReversed }) {
  // Two edges between the same boxes must not lie on each other.
  const shift = isReversed ? 14 : 0;
  return points.slice(1).map((lower, index) => {
    const upper = points[index];
    return {
      x1: port(upper, lower, upper.below) + shift,
      y1: upper.y + HEIGHT / 2,
      x2: port(lower, upper, lower.above) + shift,
      y2: lower.y - HEIGHT / 2,
    };
  });
}

/** @param {Arrow} arrow */
function line({ route, title, share, className }) {
  const hops = hopsOf(route);
  const thickness = 1 + 6 * Math.min(1, share);
  const head = 5 + thickness;
  const [first, last] = [hops[0], hops[hops.length - 1]];
  const [x, y, way] = route.isReversed ? [first.x1, first.y1, 1] : [last.x2, last.y2, -1];
  if (route.isReversed) first.y1 += head;
  else last.y2 -= head;
  const curves = hops.map(
    ({ x1, y1, x2, y2 }) => `${x1} ${y1}C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`,
  );
  return svg(
    "g",
    { class: `edge ${className}` },
    svg("title", {}, title),
    svg("path", { d: `M${curves.join("L")}`, "stroke-width": thickness }),
    svg("path", { class: "head", d: `M${x} ${y}l${head * 0.65} ${way * head}h${-head * 1.3}z` }),
  );
}

/** Points on a route's line, at these parts of each hop. @type {(route: Route, parts: number[]) => Patch[]} */
function along(route, parts) {
  return hopsOf(route).flatMap(({ x1, y1, x2, y2 }) =>
    parts.map((part) => ({
      x: x1 + (x2 - x1) * part ** 2 * (3 - 2 * part),
      y: y1 + (y2 - y1) * part * (1.5 - 1.5 * part + part ** 2),
      width: 0,
      height: 0,
    })),
  );
}

/** Where a label could go, the best first: on its line, and else beside it. @type {(arrow: Arrow) => Patch[]} */
function patchesFor({ route, label }) {
  const width = ruler.measureText(label).width + 2;
  const onLine = along(route, [0.45, 0.65, 0.3, 0.8, 0.15]);
  return [0, 0.6, -0.6].flatMap((side) =>
    onLine.map(({ x, y }) => ({ x: x + side * width, y, width, height: LABEL_HEIGHT })),
  );
}

/** @type {(a: Patch, b: Patch) => boolean} */
const overlap = (a, b) =>
  2 * Math.abs(a.x - b.x) < a.width + b.width && 2 * Math.abs(a.y - b.y) < a.height + b.height;

/**
 * An arrow whose label finds no room has only its tooltip.
 * @param {Arrow[]} arrows The most important first.
 * @param {Point[]} boxes
 */
export function drawArrows(arrows, boxes) {
  const taken = boxes.map(({ x, y, width }) => ({ x, y, width, height: HEIGHT }));
  const parts = Array.from({ length: 20 }, (_, index) => index / 20);
  const lines = arrows.map(({ route }) => along(route, parts));
  const labels = arrows.map((arrow, index) => {
    // A label on several lines could be that of any.
    const crossings = (/** @type {Patch} */ patch) =>
      lines.filter((line, other) => other !== index && line.some((it) => overlap(it, patch)))
        .length;
    const free = patchesFor(arrow).filter((patch) => !taken.some((it) => overlap(it, patch)));
    const patch = [0, 1].flatMap((most) => free.filter((it) => crossings(it) <= most))[0];
    if (!patch || !arrow.label) return null;
    taken.push(patch);
    const { x, y, width, height } = patch;
    return svg(
      "g",
      { class: "label" },
      svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 4 }),
      svg("text", { x, y: y + 4 }, arrow.label),
    );
  });
  return [...arrows.map(line), ...labels];
}
