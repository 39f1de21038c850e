// Places the steps of a graph in columns from left to right, with each block inside its step.

/**
 * @typedef {{x: number, y: number, width: number, height: number}} Frame
 * @typedef {Frame & {step: GraphStep, blocks: (Placed & {label: string})[]}} Box
 * @typedef {{by: string, points: [number, number][]}} Arrow
 * @typedef {Frame & {boxes: Box[], arrows: Arrow[]}} Placed
 * @typedef {{frame: Frame, column: number, sources: Cell[]}} Cell A step, or an arrow's lane through a column.
 */

export const HEAD = 46;
export const PAD = 12;
const [WIDTH, LABEL, ACROSS, DOWN, LANE] = [156, 20, 36, 14, 4];

/** @param {GraphBlock} block */
function labelOf({ role, when }) {
  if (role === "case") return when === null ? "otherwise" : `when ${when}`;
  return role === "steps" ? "" : role;
}

/**
 * Blocks one below the other, from `top`.
 * @param {GraphBlock[]} blocks
 * @param {number} depth How many more levels are drawn.
 * @param {number} top
 */
export function stack(blocks, depth, top) {
  let [bottom, width] = [top, 0];
  const placed = blocks.map((block) => {
    const [inner, label] = [layOut(block.steps, depth), labelOf(block)];
    const y = bottom + (label ? LABEL : 0);
    bottom = y + inner.height + (inner.height ? PAD : 0);
    width = Math.max(width, inner.width, Math.min(7 * label.length, 260));
    return { ...inner, x: PAD, y, label };
  });
  return { blocks: placed, width: width + 2 * PAD, height: bottom + (placed.at(-1)?.height === 0 ? PAD / 2 : 0) };
}

/** @param {GraphStep} step @param {number} depth @returns {Box} */
function box(step, depth) {
  if (!step.blocks.length || depth === 0) return { x: 0, y: 0, width: WIDTH, height: HEAD, step, blocks: [] };
  const inner = stack(step.blocks, depth - 1, HEAD + 2);
  return { x: 0, y: 0, step, ...inner, width: Math.max(inner.width, WIDTH) };
}

/**
 * The arrows into each step, less those that a longer path implies. A stream always has its own.
 * @param {GraphStep[]} steps
 */
function ties(steps) {
  const places = new Map(steps.map((step, at) => [step.address, at]));
  /** @type {Set<number>[]} */
  const before = [];
  return steps.map((step, at) => {
    const direct = step.needs
      .map(({ address, by }) => ({ from: places.get(address) ?? at, by }))
      .filter(({ from }) => from < at);
    const implied = new Set(direct.flatMap(({ from }) => [...(before[from] ?? [])]));
    before.push(new Set([...implied, ...direct.map(({ from }) => from)]));
    const streams = direct.filter(({ by }) => by === "stream");
    return [...streams, ...direct.filter(({ from }) => !implied.has(from) && streams.every((it) => it.from !== from))];
  });
}

/** @param {GraphStep[]} steps @param {number} depth @returns {Placed} */
function layOut(steps, depth) {
  const boxes = steps.map((step) => box(step, depth));
  /** @type {Cell[][]} */
  const columns = [];
  /** @type {Cell[]} */
  const cells = [];
  /** @type {{by: string, path: Cell[]}[]} */
  const routes = [];
  const enter = (/** @type {Cell} */ cell) => (columns[cell.column] ??= []).push(cell);
  ties(steps).forEach((into, at) => {
    const column = Math.max(0, ...into.map(({ from }) => (cells[from]?.column ?? 0) + 1));
    /** @type {Cell} */
    const cell = { frame: /** @type {Box} */ (boxes[at]), column, sources: [] };
    for (const { from, by } of into) {
      let last = /** @type {Cell} */ (cells[from]);
      const path = [last];
      while (last.column + 1 < column) {
        last = { frame: { x: 0, y: 0, width: 0, height: LANE }, column: last.column + 1, sources: [last] };
        enter(last);
        path.push(last);
      }
      cell.sources.push(last);
      routes.push({ by, path: [...path, cell] });
    }
    cells.push(cell);
    enter(cell);
  });
  const size = arrange(columns);
  const arrows = routes.map(({ by, path }) => ({ by, points: path.flatMap(ends).slice(1, -1) }));
  return { x: 0, y: 0, ...size, boxes, arrows };
}

/**
 * Where arrows meet a cell: at its head.
 * @param {Frame} frame
 */
const level = (frame) => frame.y + Math.min(frame.height, HEAD) / 2;

/** @param {Cell} cell @returns {[number, number][]} */
const ends = ({ frame }) => [
  [frame.x, level(frame)],
  [frame.x + frame.width, level(frame)],
];

/**
 * Puts each cell level with its highest source, or as near below as there is room.
 * @param {Cell[][]} columns
 */
function arrange(columns) {
  let [x, height] = [0, 0];
  for (const column of columns) {
    const width = Math.max(...column.map(({ frame }) => frame.width));
    const wish = (/** @type {Cell} */ { sources }) =>
      sources.length ? Math.min(...sources.map(({ frame }) => level(frame))) : 0;
    let free = 0;
    const isLane = (/** @type {Cell} */ { frame }) => Number(frame.height === LANE);
    for (const cell of column.sort((one, other) => wish(one) - wish(other) || isLane(one) - isLane(other))) {
      const { frame } = cell;
      Object.assign(frame, { x, width, y: Math.max(free, wish(cell) - Math.min(frame.height, HEAD) / 2) });
      free = frame.y + frame.height + DOWN;
    }
    [x, height] = [x + width + ACROSS, Math.max(height, free - DOWN)];
  }
  return { width: Math.max(0, x - ACROSS), height };
}
