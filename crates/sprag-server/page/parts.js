// Small pieces that several views have.

import { h, valueOf } from "./dom.js";
import { changed, go, link } from "./place.js";
import { capital, distance, moment, number, present, tally } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

/** Each status has a shape as well as a colour. */
const SHAPES = new Map(
  Object.entries({
    completed: "M3.5 8.5l3 3 6-7",
    failed: "M4 4l8 8M12 4l-8 8",
    uncertain: "M5.5 6a2.5 2.5 0 1 1 3.7 2.2C8.4 8.6 8 9 8 10M8 13v0",
    blocked: "M8 3v6.5M8 13v0",
    waiting: "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M8 5.5V8l2 1",
    running: "M8 2.5a5.5 5.5 0 1 0 5.5 5.5",
    paused: "M5.5 4v8M10.5 4v8",
    unfinished: "M5.5 4v8M10.5 4v8",
    held: "M3 6h7v7H3zM6 3h7v7",
    queued: "M3 8v0M8 8v0M13 8v0",
    cancelled: "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M4.5 11.5l7-7",
  }),
);

/** @param {string} status */
export const shape = (status) => SHAPES.get(status) ?? "M4 8h8";

/** @param {string} status */
export function icon(status) {
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "data-status": status, role: "img", "aria-label": status },
    h("path", { d: shape(status) }),
  );
}

/** @param {string} status */
export function badge(status) {
  return h("span.badge", { "data-status": status }, h("span", { "aria-hidden": "true" }, icon(status)), status);
}

/** @param {string} at */
export function when(at) {
  return h("time", { datetime: at, title: moment(at) }, distance(at));
}

/** @param {string} run @param {string} [step] */
export function runLink(run, step) {
  return h("a.mono", { href: link("runs", run, { step }) }, step ?? run);
}

/** @param {Fault} fault @param {string} [run] With one, the step that failed is a link. */
export function faultBox({ code, message, step, hint }, run) {
  return h(
    "div.fault",
    null,
    (code || step) &&
      h("p.about", null, h("code", null, code), step && [" in ", run ? runLink(run, step) : h("code", null, step)]),
    h("p.text", null, message),
    hint &&
      h(
        "p.text.hint",
        null,
        h("b", null, "Hint: "),
        hint.split(/`([^`\n]+)`/).map((piece, at) => (at % 2 ? h("code", null, piece) : piece)),
      ),
  );
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  return h(
    "dl.facts",
    null,
    pairs.map(([name, value]) => value && h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );
}

/** @param {Counts} counts @param {number} total */
export function meter(counts, total) {
  const part = (/** @type {string} */ status) =>
    h("span", { key: status, "data-status": status, style: { width: `${(100 * (counts[status] ?? 0)) / total}%` } });
  return h("span.meter", { role: "img", "aria-label": tally(counts) }, present(counts).reverse().map(part));
}

/** @param {string} title @param {Child} text */
export function empty(title, text) {
  return h("div.empty", null, h("p.title", null, title), h("p", null, text));
}

/**
 * A menu for one part of the URL's query. A value from a link is offered too.
 * @param {string} name @param {string} value @param {string[][]} options Each a value and its label.
 * @param {Query} [cleared]
 */
export function filter(name, value, options, cleared = { cursor: "" }) {
  const all = options.some(([it]) => it === value) ? options : [...options, [value, value]];
  const onchange = (/** @type {Event} */ event) => go(changed({ ...cleared, [name]: valueOf(event) }));
  return h(
    "select",
    { key: name, "aria-label": capital(name), value, onchange },
    all.map(([it, label]) => h("option", { key: it, value: it }, label)),
  );
}

/** @param {string | undefined} cursor @param {string | null} next @param {[string, string]} labels */
export function pager(cursor, next, [first, further]) {
  return (
    (cursor || next) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      cursor && h("a.button", { key: "first", href: changed({ cursor: "" }) }, first),
      next && h("a.button", { key: "next", href: changed({ cursor: next }) }, further),
    )
  );
}

/**
 * The same for steps, whose pages are counted.
 * @param {StepPage} page
 * @param {(cursor: string | undefined) => void} turn
 */
export function stepPager({ steps, total, offset, previous, next, last }, turn) {
  const button = (/** @type {string} */ label, /** @type {string | null | undefined} */ cursor) =>
    h(
      "button.quiet",
      { "aria-disabled": String(cursor === null), onclick: () => cursor === null || turn(cursor) },
      label,
    );
  return (
    steps.length < total &&
    h(
      "div.step-pager",
      null,
      button("First", previous && undefined),
      button("Previous", previous),
      h("span.muted", null, `${number(offset + 1)}–${number(offset + steps.length)} of ${number(total)}`),
      button("Next", next),
      button("Last", last),
    )
  );
}
