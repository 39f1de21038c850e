// The panel of one step, and that of the run itself.

import { exchange } from "./conversation.js";
import { h, kept } from "./dom.js";
import { isObject } from "./json.js";
import { badge, facts, faultBox, runLink, when } from "./parts.js";
import { changed, go } from "./place.js";
import { stampOf } from "./steps.js";
import { valueBox } from "./value.js";
import { between, capital, clock, cost, count, moment, tokens } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

const SOURCES = new Map([
  ["cache", "the cache"],
  ["rerun", "an earlier run"],
  ["given", "whoever started the rerun"],
]);
const DECISIONS = new Map([
  ["completed", "resolved as made"],
  ["absent", "resolved as not made"],
  ["unknown", "left uncertain"],
]);

/** @param {string} title @param {Child} body */
const part = (title, body) =>
  body && h("section.part", { key: title, "aria-label": title }, h("h3", null, title), body);

/** @param {string} title @param {Json | undefined} value @param {string} key @param {boolean} [isFolded] */
function valuePart(title, value, key, isFolded) {
  const box = value !== undefined && kept(key, () => valueBox(value, title.toLowerCase()));
  return isFolded ? box && h("details.part", { key: title }, h("summary", null, title), box) : part(title, box);
}

/** @param {Details} details */
export function runPanel({ args, value }) {
  const named = (/** @type {string} */ title, /** @type {Json | undefined} */ fields) =>
    isObject(fields) && !Object.keys(fields).length
      ? part(title, h("p.muted", null, "None."))
      : valuePart(title, fields, title);
  return h(
    "aside.card.panel",
    { key: "/", "aria-label": "Inputs and outputs" },
    named("Outputs", value),
    named("Inputs", args),
  );
}

/** @param {Step} step @param {{run: string, kind: string, conversation: Child, actions: Child}} around */
export function stepPanel(step, { run, kind, conversation, actions }) {
  const { id, status, started_at: start, ended_at: end, spans, text } = step;
  const { args, value, error, wait, decisions = [], stopped_by, items = [] } = step.details ?? {};
  const talk = conversation || (step.kind === "llm" && exchange(step));
  const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key !== "Escape" || go(changed({ step: "" }));
  const hasFailed = status === "failed" || status === "cancelled";
  return h(
    "aside.card.panel",
    { key: id, "aria-label": `Step ${id}`, tabindex: -1, onkeydown },
    h(
      "header",
      null,
      h("h2.mono", null, id),
      badge(status),
      h("a.button.quiet.close", { href: changed({ step: "" }) }, "Close"),
    ),
    facts([
      ["Kind", kind],
      ["Started", start && h("time", { datetime: start, title: moment(start) }, clock(start))],
      ["Took", start && (end || status === "running") && between(start, end)],
      ["Tokens", tokens(step)],
      ["Cost", cost(step)],
      ["Streamed", !talk && step.streamed > 0 && count(step.streamed, "item")],
      ["Value from", step.reused && SOURCES.get(step.reused)],
      ["Stopped by", stopped_by],
    ]),
    actions,
    wait && part("Waits for", h("p.text", null, waitsFor(wait))),
    error &&
      (hasFailed || !spans.some((span) => span.error)) &&
      part(hasFailed ? "Error" : "An error that it got over", faultBox(error, run)),
    part("Conversation", talk),
    !talk && text && part("Streamed so far", h("p.text.block", { class: status === "running" && "live" }, text)),
    items.length > 0 && valuePart("Latest items", items, `${step.streamed}`, value !== undefined),
    valuePart("Value", value, stampOf(step), Boolean(talk)),
    hasFailed && valuePart("Value when it failed", error?.value, stampOf(step)),
    valuePart("Arguments", args ?? undefined, `${id} ${step.attempts}`, Boolean(talk)),
    (spans.length > 1 || (spans[0]?.error && !hasFailed)) && part("Attempts", attempts(step)),
    decisions.length > 0 && part("Decisions", h("ul.plain", null, decisions.map(decided))),
  );
}

/** @param {Step} step */
function attempts({ spans, attempts, status }) {
  const attempt = (/** @type {Span} */ { started_at, ended_at, error }, /** @type {number} */ at) =>
    h(
      "li",
      null,
      h(
        "p",
        null,
        clock(started_at),
        ended_at && `, ${between(started_at, ended_at)}`,
        !error && `: ${at === spans.length - 1 ? status : "interrupted"}`,
      ),
      error && faultBox({ ...error, step: null }),
    );
  return h("ol.attempts", { start: Math.max(1, attempts - spans.length + 1) }, spans.map(attempt));
}

/** @param {Decided} decided */
function decided({ decision, by, time, reason }) {
  return h(
    "li.text",
    null,
    `${capital(DECISIONS.get(decision) ?? decision)} by ${by}, ${moment(time)}`,
    reason && `: ${reason}`,
  );
}

/** @param {Wait} wait @returns {Child} */
function waitsFor(wait) {
  switch (wait.kind) {
    case "question":
      return "An answer.";
    case "approval":
    case "replay":
      return "An approval.";
    case "uncertain":
      return "Someone to say whether this write happened.";
    case "limit":
      return `A higher limit on ${wait.limit}.`;
    case "timer":
      return ["A timer, which is due ", when(wait.until), ". ", wait.reason && capital(wait.reason)];
    case "message":
      return ["A message on the channel ", h("code", null, wait.channel), "."];
    case "thread":
      return ["The thread ", h("code", null, wait.thread), ", which ", runLink(wait.held_by), " has."];
    case "job":
      return [
        `Attempt ${wait.attempt} of a job, which is ${wait.handed_out ? "handed out" : "open for a worker"}. Its prompt is `,
        h("code", null, wait.prompt_path),
        ".",
      ];
    case "block":
      return `A ${wait.permitted === "repair" ? "repair" : "release"}: ${wait.reason}`;
  }
}
