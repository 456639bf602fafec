// The call graph around the selected function.

import { data } from "#data";
import { byId, fill, ruler, svg } from "#dom";
import { HEIGHT, drawArrows } from "#edges";
import { fit } from "#labels";
import { layOut } from "#layers";
import { colour, describe, percent, shortName, showTooltip } from "#look";
import { relatives } from "#relatives";
import { costs, costsOf, derived, matches, state, update } from "#state";
import { subgraph } from "#subgraph";

/**
 * @import { Point } from "#layers"
 * @import { Edge } from "#subgraph"
 */

const [PITCH, WIDEST] = [90, 190];
/** A press that moves this many pixels is a drag, and no click. */
const DRAG = 4;
/** Smaller text could not be read. A graph that needs it is moved about instead. */
const LEAST_FITTED_SCALE = 0.72;

const frame = byId("graph");
const drawing = svg("g", {});
frame.append(svg("svg", {}, drawing));
let camera = { x: 0, y: 0, scale: 1 };
/** How far the pointer has moved since it was pressed. */
let travel = 0;
/** The functions that one arrow key has led through. It does not lead to them again. */
let trail = { key: "", functions: [-1] };

/** @param {typeof camera} to */
function move(to) {
  camera = to;
  drawing.setAttribute("transform", `translate(${to.x} ${to.y}) scale(${to.scale})`);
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
  element.onclick = () => travel < DRAG && update({ selected: func });
  element.onmousemove = (event) => showTooltip(event, describe(func));
  element.onmouseleave = (event) => showTooltip(event, []);
  return element;
}

const graph = derived(
  () => [costs(), state.selected, matches()],
  () => subgraph(costsOf(state.selected), state.selected, matches()),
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
  () => [graph(), frame.clientWidth, frame.clientHeight, document.documentElement.className],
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
      const isTouching = edge.from === subject || edge.to === subject;
      const label = edgeLabel(edge);
      return {
        route: routes[index],
        label,
        title: `${names[edge.from]} → ${names[edge.to]} ${label}`,
        share: edge.cost / within.whole,
        className: `${isTouching ? "touching" : ""} ${edge.isDirect ? "" : "indirect"}`,
      };
    });
    fill(drawing, [
      ...drawArrows(arrows, nodes),
      ...functions.map((func, node) => box(func, nodes[node], names[node], figures[node])),
    ]);
    const match = functions.findIndex((func) => matches()?.[func]);
    if (points.length > 0) frameOn(points, nodes[subject] ?? nodes[match]);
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

let pointer = { clientX: 0, clientY: 0 };
frame.addEventListener("pointerdown", (event) => ([pointer, travel] = [event, 0]));
frame.addEventListener("pointermove", (event) => {
  if (event.buttons !== 1) return;
  const [across, down] = [event.clientX - pointer.clientX, event.clientY - pointer.clientY];
  [pointer, travel] = [event, travel + Math.hypot(across, down)];
  move({ ...camera, x: camera.x + across, y: camera.y + down });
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
  if (trail.key !== key || trail.functions.at(-1) !== state.selected)
    trail = { key, functions: [state.selected] };
  const next = relatives(costs(), state.selected, side, false).find(
    ({ func }) => !trail.functions.includes(func),
  );
  if (next) {
    trail.functions.push(next.func);
    update({ selected: next.func }, "arrows");
  }
  return true;
}
