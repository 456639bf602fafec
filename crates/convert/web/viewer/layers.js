// Lays out a small directed graph in layers, with callers above their callees.

/**
 * @typedef {{ x: number, y: number, width: number, layer: number, above: Point[], below: Point[] }} Point
 *   A node, or a place at which an edge crosses a layer.
 */

const GAP = 18;
const SWEEPS = 8;
const MOST_IN_LAYER = 5;

/**
 * @param {number[]} widths Of the nodes.
 * @param {{ from: number, to: number }[]} edges The most important first.
 * @param {number} pitch From one layer to the next.
 */
export function layOut(widths, edges, pitch) {
  /** @type {(width: number, layer: number) => Point} */
  const point = (width, layer) => ({ x: 0, y: layer * pitch, width, layer, above: [], below: [] });
  const downward = withoutCycles(widths.length, edges);
  const depths = layersOf(widths.length, downward);
  const nodes = widths.map((width, node) => point(width, depths[node]));
  const routes = downward.map(({ from, to, isReversed }) => {
    const bends = Array.from({ length: depths[to] - depths[from] - 1 }, (_, step) =>
      point(0, depths[from] + step + 1),
    );
    const points = [nodes[from], ...bends, nodes[to]];
    points.slice(1).forEach((lower, index) => {
      lower.above.push(points[index]);
      points[index].below.push(lower);
    });
    return { points, isReversed };
  });

  /** @type {Point[][]} */
  const layers = [];
  for (const it of new Set([...nodes, ...routes.flatMap(({ points }) => points)]))
    (layers[it.layer] ??= []).push(it);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    layers.forEach((layer) => settle(layer, ({ above }) => above));
    layers.toReversed().forEach((layer) => settle(layer, ({ below }) => below));
  }
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    layers.forEach((layer) => settle(layer, ({ above, below }) => [...above, ...below]));
  }
  layers
    .toReversed()
    .forEach((layer) => settle(layer, ({ above, below }) => (above.length > 1 ? [] : below)));
  return { nodes, routes, points: layers.flat() };
}

/**
 * Turns round each edge that would close a cycle of more important ones.
 * @param {number} count
 * @param {{ from: number, to: number }[]} edges
 */
function withoutCycles(count, edges) {
  const reach = Array.from({ length: count }, (_, node) => new Set([node]));
  return edges.map((edge) => {
    const isReversed = reach[edge.to].has(edge.from);
    const [from, to] = isReversed ? [edge.to, edge.from] : [edge.from, edge.to];
    for (const known of reach) if (known.has(from)) reach[to].forEach((node) => known.add(node));
    return { from, to, isReversed };
  });
}

/**
 * Each node goes under all its callers, and one without callers just over its callees. The last
 * nodes of a crowded layer go one lower.
 * @param {number} count
 * @param {{ from: number, to: number }[]} edges
 */
function layersOf(count, edges) {
  const depths = Array.from({ length: count }, () => 0);
  for (let layer = 0; layer < count; layer++) {
    for (let round = 0; round < count; round++) {
      for (const { from, to } of edges) depths[to] = Math.max(depths[to], depths[from] + 1);
    }
    const members = [...depths.keys()].filter((node) => depths[node] === layer);
    for (const node of members.slice(MOST_IN_LAYER)) depths[node]++;
  }
  return depths.map((depth, node) => {
    const callees = edges.filter(({ from }) => from === node).map(({ to }) => depths[to]);
    return depth === 0 && callees.length > 0 ? Math.min(...callees) - 1 : depth;
  });
}

/**
 * Moves each point towards its neighbours. Points that would overlap move as one block.
 * @param {Point[]} layer
 * @param {(point: Point) => Point[]} neighbours
 */
function settle(layer, neighbours) {
  for (const point of layer) {
    const others = neighbours(point);
    if (others.length > 0) point.x = others.reduce((sum, { x }) => sum + x, 0) / others.length;
  }
  /** @type {{ left: number, width: number, points: Point[] }[]} */
  const blocks = [];
  for (const point of layer.sort((a, b) => a.x - b.x)) {
    let block = {
      left: point.x - (point.width + GAP) / 2,
      width: point.width + GAP,
      points: [point],
    };
    for (
      let last = blocks.at(-1);
      last && last.left + last.width > block.left;
      last = blocks.at(-1)
    ) {
      const points = [...last.points, ...block.points];
      const left =
        (last.left * last.points.length + (block.left - last.width) * block.points.length) /
        points.length;
      block = { left, width: last.width + block.width, points };
      blocks.pop();
    }
    blocks.push(block);
  }
  for (const { left, points } of blocks) {
    points.reduce(
      (edge, point) => (point.x = edge + (point.width + GAP) / 2) + (point.width + GAP) / 2,
      left,
    );
  }
}
