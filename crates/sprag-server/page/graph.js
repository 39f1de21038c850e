// Draws a workflow's graph, and for a run colours each step by how it stands.

import { h } from "./dom.js";
import { HEAD, PAD, stack } from "./layout.js";
import { shape } from "./parts.js";
import { count, number, present, shorten, sum, tally } from "./words.js";

/**
 * @typedef {{counts: Record<string, Counts>, selected: string | undefined, href: (address: string, place: string) => string}} Colouring
 * @typedef {ReturnType<typeof stack> & {isWhole: boolean, kinds: Map<string, string>}} Drawing
 * @typedef {import("./dom.js").Child} Child
 */

/** Blocks are left closed from the level at which there would be more steps than this. */
const MOST = 400;

/**
 * Gives each step its name in a run's progress, which tells the cases of a `switch` apart.
 * @param {GraphBlock[]} blocks
 * @param {string} address That of the step which holds them.
 * @param {string} above Its place.
 */
function place(blocks, address, above) {
  let [cases, mark] = [0, ""];
  for (const { role, steps } of blocks) {
    if (role !== "finally") mark = role === "case" ? `(${cases++})` : "";
    for (const step of steps) {
      step.place = above + mark + step.address.slice(address.length);
      place(step.blocks, step.address, step.place);
    }
  }
}

/** @param {Graph} graph @returns {Drawing} */
export function prepare({ blocks }) {
  place(blocks, "", "");
  const kinds = new Map();
  let [level, depth] = [blocks.flatMap((block) => block.steps), -1];
  for (; level.length; level = level.flatMap((step) => step.blocks.flatMap((block) => block.steps))) {
    level.forEach((step) => kinds.set(step.address, step.kind));
    depth += Number(kinds.size <= MOST);
  }
  const isWhole = kinds.size <= MOST;
  return { ...stack(depth < 0 ? [] : blocks, depth + Number(isWhole), PAD), isWhole, kinds };
}

/** @param {Drawing} drawing @param {Colouring} [colouring] */
export function graphBox({ blocks, width, height, isWhole, kinds }, colouring) {
  const note = blocks.length ? "Inner blocks are left closed" : "It is not drawn";
  return [
    blocks.length > 0 &&
      h(
        "div.graph",
        { tabindex: 0, role: "group", "aria-label": "Graph" },
        h(
          "svg",
          { viewBox: `0 0 ${width} ${height}`, style: { "--width": `${width}px` }, class: colouring && "of-run" },
          blocks.map((it) => block(it, width, colouring)),
        ),
      ),
    !isWhole && h("p.muted.note", null, `${note}, since the workflow has ${number(kinds.size)} steps.`),
  ];
}

/** @param {Drawing["blocks"][0]} placed @param {number} room @param {Colouring} [colouring] @returns {Child} */
function block({ x, y, label, boxes, arrows }, room, colouring) {
  return h(
    "g",
    { transform: `translate(${x} ${y})` },
    label && h("text.label", { y: -7 }, shorten(label, Math.floor((room - 2 * PAD) / 6.7)), h("title", null, label)),
    arrows.map(arrow),
    boxes.map((box) => step(box, colouring)),
  );
}

/** @param {import("./layout.js").Arrow} arrow */
function arrow({ by, points }) {
  const bends = points.map(([x, y], at) => {
    const [fromX, fromY] = points[at - 1] ?? [];
    return fromX === undefined
      ? `M${x} ${y}`
      : `C${(fromX + x) / 2} ${fromY} ${(fromX + x) / 2 - 6} ${y} ${x - 6} ${y}H${x}`;
  });
  const [x, y] = points.at(-1) ?? [0, 0];
  return h(
    "g.arrow",
    { "data-by": by },
    h("path.shaft", { d: bends.join("") }),
    h("path.tip", { d: `M${x} ${y}l-7 -4v8z` }),
  );
}

/** @param {import("./layout.js").Box} box @param {Colouring} [colouring] */
function step(
  { x, y, width, height, step: { id, address, place = address, kind, effect, when, tools }, blocks },
  colouring,
) {
  const own = (/** @type {string} */ at) =>
    (colouring && Object.hasOwn(colouring.counts, at) && colouring.counts[at]) || {};
  const [counts, items] = [own(place), own(`${place}[*]`)];
  const [status] = present(counts);
  const traits = [
    kind,
    effect !== "read" && !blocks.length && "write",
    when !== null && "if…",
    sum(items) > 0 && count(sum(items), kind === "loop" ? "round" : "item"),
  ];
  const about = sum(counts) > 1 ? tally(counts) : traits.filter(Boolean).join(" · ");
  const said = [
    `${id}: ${kind}`,
    colouring && (tally(counts) || "not reached"),
    when && `when ${when}`,
    tools.length && `tools: ${tools.join(", ")}`,
  ];
  const room = Math.floor((width - 2 * PAD) / 6.4);
  const head = [
    h("title", null, said.filter(Boolean).join("\n")),
    h("rect", { width, height, rx: 8, class: blocks.length && "holder" }),
    h("text.name", { x: PAD, y: 20 }, shorten(id, Math.floor((width - 2 * PAD - 18) / 7.6))),
    h("text.kind", { x: PAD, y: HEAD - 10 }, shorten(about, room)),
    status && h("path.mark", { d: shape(status), transform: `translate(${width - 26} 8)` }),
  ];
  const isSelected = status && [address, place].includes(colouring?.selected ?? "");
  return h(
    "g",
    { transform: `translate(${x} ${y})` },
    h(
      `${colouring && status ? "a" : "g"}.node`,
      { href: status && colouring?.href(address, place), "data-status": status, "aria-current": isSelected && "true" },
      head,
    ),
    blocks.map((it) => block(it, width, colouring)),
  );
}
