// The call graph around the selected function.

import { data } from "#data";
import { byId, fill, ruler, svg } from "#dom";
import { fit } from "#labels";
import { layOut } from "#layers";
import { colour, describe, percent, shortName, showTooltip } from "#look";
import { relatives } from "#relatives";
import { costs, derived, matches, state, update } from "#state";
import { subgraph } from "#subgraph";

/**
 * @import { Point } from "#layers"
 * @import { Edge } from "#subgraph"
 */

const [HEIGHT, PITCH, WIDEST] = [38, 80, 190];
/** Smaller text could not be read. A graph that needs it is moved about instead. */
const LEAST_FITTED_SCALE = 0.72;

const frame = byId("graph");
const drawing = svg("g", {});
const picture = frame.appendChild(svg("svg", {}, drawing));
let camera = { x: 0, y: 0, scale: 1 };

/** @param {typeof camera} to */
function move(to) {
  camera = to;
  drawing.setAttribute("transform", `translate(${to.x} ${to.y}) scale(${to.scale})`);
}

/**
 * Edges leave and reach a box apart from each other, in the order of where they go.
 * @type {(point: Point, other: Point, others: Point[]) => number}
 */
function port(point, other, others) {
  const rank = others.toSorted((a, b) => a.x - b.x).indexOf(other);
  return point.x + point.width * 0.8 * ((rank + 1) / (others.length + 1) - 0.5);
}

/** @type {(edge: Edge, route: { points: Point[], isReversed: boolean }, label: string, share: number, className: string) => Element} */
function arrow({ isDirect }, { points, isReversed }, label, share, className) {
  const thickness = 1 + 6 * share;
  const head = 5 + thickness;
  // Two edges between the same boxes must not lie on each other.
  const shift = isReversed ? 14 : 0;
  const hops = points.slice(1).map((lower, index) => {
    const upper = points[index];
    const [x1, x2] = [
      port(upper, lower, upper.below) + shift,
      port(lower, upper, lower.above) + shift,
    ];
    return { x1, y1: upper.y + HEIGHT / 2, x2, y2: lower.y - HEIGHT / 2 };
  });
  const [first, last] = [hops[0], hops[hops.length - 1]];
  const [x, y, way] = isReversed ? [first.x1, first.y1, 1] : [last.x2, last.y2, -1];
  // The label is at the end where fewer edges meet, on the side that the line does not bend to.
  const isAtTop = points[0].below.length < points[points.length - 1].above.length;
  const [endX, nextX, labelY] = isAtTop
    ? [first.x1, first.x2, first.y1 + 13]
    : [last.x2, last.x1, last.y2 - 5];
  // Where several edges meet, it is on the outer side.
  const offCentre = endX - shift - points[isAtTop ? 0 : points.length - 1].x;
  const side =
    isAtTop || Math.abs(offCentre) < 1 ? (nextX > endX + 4 ? -1 : 1) : Math.sign(offCentre);
  const labelX = endX + side * (head * 0.65 + 19);
  if (isReversed) first.y1 += head;
  else last.y2 -= head;
  const curves = hops.map(
    ({ x1, y1, x2, y2 }) => `${x1} ${y1}C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`,
  );
  return svg(
    "g",
    { class: `edge ${isDirect ? "" : "indirect"} ${className}` },
    svg("path", { d: `M${curves.join("L")}`, "stroke-width": thickness }),
    svg("path", { class: "head", d: `M${x} ${y}l${head * 0.65} ${way * head}h${-head * 1.3}z` }),
    svg("text", { x: labelX, y: labelY }, label),
  );
}

/** @type {(func: number, point: Point, name: string, figures: string) => Element} */
function box(func, { x, y, width }, name, figures) {
  const element = svg(
    "g",
    {
      class: func === state.selected ? "node selected" : "node",
      transform: `translate(${x} ${y})`,
    },
    svg("rect", {
      x: -width / 2,
      y: -HEIGHT / 2,
      width,
      height: HEIGHT,
      rx: 7,
      fill: colour(func),
    }),
    svg("text", { y: -3 }, name),
    svg("text", { y: 12, class: "figures" }, figures),
  );
  element.onclick = () => update({ selected: func });
  element.onmousemove = (event) => showTooltip(event, describe(func));
  element.onmouseleave = (event) => showTooltip(event, []);
  return element;
}

const graph = derived(
  () => [costs(), state.selected],
  () => subgraph(costs(), state.selected),
);

/** A call graph states the cost of direct calls alone. @param {Edge} edge */
function edgeLabel({ from, to, cost, isDirect }) {
  if (!data.exact) return percent(cost);
  const { functions } = graph();
  const stated = relatives(costs(), functions[from], "callees", false).find(
    ({ func }) => func === functions[to],
  );
  return stated?.cost && isDirect ? percent(stated.cost) : "";
}

export const render = derived(
  () => [
    graph(),
    matches(),
    frame.clientWidth,
    frame.clientHeight,
    document.documentElement.className,
  ],
  () => {
    const { functions, edges, costs: within } = graph();
    const { total, self } = data.exact ? costs() : within;
    const names = functions.map((func) => fit(ruler, shortName(func), WIDEST));
    const figures = functions.map(
      (func) => percent(total[func]) + (self[func] > 0 ? `, self ${percent(self[func])}` : ""),
    );
    const widths = names.map(
      (name, node) =>
        18 + Math.max(...[name, figures[node]].map((it) => ruler.measureText(it).width)),
    );
    const { nodes, routes, points } = layOut(widths, edges, PITCH);
    const subject = functions.indexOf(state.selected);
    const arrows = edges.map((edge, index) => {
      const className = edge.from === subject || edge.to === subject ? "touching" : "";
      return arrow(edge, routes[index], edgeLabel(edge), edge.cost / within.whole, className);
    });
    fill(drawing, [
      ...arrows,
      ...functions.map((func, node) => box(func, nodes[node], names[node], figures[node])),
    ]);
    if (points.length > 0) frameOn(points, nodes[subject]);
  },
);

/** Shows everything if that can be read, and else the subject. @type {(points: Point[], subject?: Point) => void} */
function frameOn(points, subject) {
  const left = Math.min(...points.map(({ x, width }) => x - width / 2)) - 24;
  const right = Math.max(...points.map(({ x, width }) => x + width / 2)) + 48;
  const [top, bottom] = [-HEIGHT, Math.max(...points.map(({ y }) => y)) + HEIGHT];
  const { clientWidth: width, clientHeight: height } = frame;
  const scale = Math.max(
    LEAST_FITTED_SCALE,
    Math.min(1.15, width / (right - left), height / (bottom - top)),
  );
  /** @type {(low: number, high: number, room: number, wanted: number) => number} */
  const offset = (low, high, room, wanted) => {
    if ((high - low) * scale <= room) return (room - (low + high) * scale) / 2;
    return Math.min(-low * scale, Math.max(room - high * scale, room / 2 - wanted * scale));
  };
  move({
    x: offset(left, right, width, subject?.x ?? (left + right) / 2),
    y: offset(top, bottom, height, subject?.y ?? top),
    scale,
  });
}

picture.addEventListener("pointermove", (event) => {
  const { buttons, movementX, movementY } = /** @type {PointerEvent} */ (event);
  if (buttons === 1) move({ ...camera, x: camera.x + movementX, y: camera.y + movementY });
});
frame.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = frame.getBoundingClientRect();
  const [x, y] = [event.clientX - left, event.clientY - top];
  const scale = Math.max(0.2, Math.min(3, camera.scale * Math.exp(-event.deltaY / 600)));
  move({
    x: x - ((x - camera.x) * scale) / camera.scale,
    y: y - ((y - camera.y) * scale) / camera.scale,
    scale,
  });
});

/** Up and down lead to the chief caller and callee. @param {string} key */
export function press(key) {
  if (key === "Enter") update({ view: "source" });
  if (key !== "ArrowUp" && key !== "ArrowDown") return key === "Enter";
  const side = key === "ArrowUp" ? "callers" : "callees";
  const next = relatives(costs(), state.selected, side, false).find(
    ({ func }) => func !== state.selected,
  );
  update({ selected: next?.func ?? state.selected });
  return true;
}
