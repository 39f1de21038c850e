// An agent's conversation: what it was asked, each reply as it streams, and each call with its result.

import { build, h, kept } from "./dom.js";
import { entriesOf, fieldOf, isObject, stringify } from "./json.js";
import { badge, faultBox, runLink, stepPager } from "./parts.js";
import { refresh } from "./screen.js";
import { stampOf } from "./steps.js";
import { longText, valueBox } from "./value.js";
import { shorten, tokens } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

const PAGE = 30;

export class Conversation {
  /** @param {import("./steps.js").Steps} steps @param {string} agent */
  constructor(steps, agent) {
    this.steps = steps;
    this.agent = agent;
    /**
     * Null while it follows the end.
     * @type {string | undefined | null}
     */
    this.cursor = null;
    /** @type {StepPage | undefined} */
    this.page = undefined;
  }

  async load() {
    const query = { inside: this.agent, limit: PAGE };
    const cursor = this.cursor === null ? await this.steps.lastPage(query) : this.cursor;
    this.page = await this.steps.withDetails({ ...query, cursor });
  }

  /** @param {Step} agent @returns {Child} */
  draw(agent) {
    const turn = (/** @type {string | undefined} */ cursor) => {
      this.cursor = cursor === this.page?.last ? null : cursor;
      refresh();
    };
    const part = (/** @type {Step} */ step) => {
      const name = step.id.slice(this.agent.length + 1);
      if (/^turn\[\d+\]\/call\[\d+\]$/.test(name)) return call(step, this.steps.run);
      return (
        name.startsWith("turn[") &&
        reply(step, name.includes("summary") ? "Summary of earlier turns" : "Model", this.steps.run)
      );
    };
    return (
      this.page &&
      h(
        "div.conversation",
        { role: "log", "aria-label": "Conversation", "aria-live": "off" },
        stepPager(this.page, turn),
        this.page.offset === 0 && opening(agent),
        this.page.steps.map(part),
      )
    );
  }
}

/**
 * The one exchange of an `llm` step.
 * @param {Step} step
 */
export function exchange(step) {
  return h(
    "div.conversation",
    { role: "log", "aria-label": "Conversation", "aria-live": "off" },
    opening(step),
    reply(step, "Model"),
  );
}

/** @param {Json} content @param {string} key */
function said(content, key) {
  return kept(key, () => (typeof content === "string" ? longText(content, "prose") : valueBox(content, "message")));
}

/** @param {Step} step */
function opening({ id, details }) {
  const [system, messages, prompt, attachments] = ["system", "messages", "prompt", "attachments"].map((name) =>
    fieldOf(details?.args, name),
  );
  const message = (
    /** @type {Json | undefined} */ role,
    /** @type {Json | undefined} */ content,
    /** @type {string} */ key,
  ) =>
    content !== undefined &&
    content !== null &&
    h("div.message", { key, "data-role": String(role) }, h("p.who", null, String(role)), said(content, `${id}:${key}`));
  return [
    message("system", system, "system"),
    Array.isArray(messages) &&
      messages.map((it, at) => message(fieldOf(it, "role") ?? "message", fieldOf(it, "content") ?? it, `${at}`)),
    message("user", prompt, "prompt"),
    message("attachments", attachments, "attachments"),
  ];
}

/**
 * Text that has streamed is no reply until its step completes, and is marked as such.
 * @param {Step} step
 * @param {string} who
 * @param {string} [run]
 */
function reply(step, who, run) {
  const { id, status, details } = step;
  const [text, parts] = [fieldOf(details?.value, "text"), fieldOf(fieldOf(details?.value, "message"), "parts")];
  const thoughts = (Array.isArray(parts) ? parts : [])
    .map((part) => fieldOf(fieldOf(part, "reasoning"), "text"))
    .filter(Boolean)
    .join("\n\n");
  const isDone = status === "completed";
  const head = h("p.who", null, who, !isDone && badge(status), h("span.muted", null, isDone && tokens(step)));
  if (isDone && !text && !thoughts) return h("div.silent", { key: id }, head);
  return h(
    "div.message",
    { key: id, "data-role": "assistant" },
    head,
    thoughts && h("details", null, h("summary", null, "Reasoning"), said(thoughts, id)),
    isDone
      ? text && said(text, `${id}:text`)
      : h("p.text.prose", { class: status === "running" ? "live" : "cut" }, step.text),
    !isDone && run && details?.error && faultBox(details.error),
  );
}

/** @param {Step} step @param {string} run */
function call(step, run) {
  const { id, tool, status, details } = step;
  const { args, value, error, decisions = [] } = details ?? {};
  const brief = isObject(args)
    ? entriesOf(args)
        .map(([name, it]) => `${name}: ${shorten(stringify(it), 60)}`)
        .join(", ")
    : "";
  // It is made when it is opened, so that a long conversation stays light.
  const ontoggle = (/** @type {Event} */ event) => {
    const element = /** @type {HTMLElement} */ (event.target);
    if (element.childElementCount > 1) return;
    element.append(
      build(
        h(
          "div.inside",
          null,
          args !== undefined && [h("h4", null, "Arguments"), valueBox(args, "arguments")],
          value !== undefined && [h("h4", null, "Result"), valueBox(value, "result")],
          h("p", null, runLink(run, id)),
        ),
      ),
    );
  };
  const summary = h(
    "summary",
    null,
    h("code", null, tool ?? "A call that cannot be made"),
    h("span.muted.brief", null, shorten(brief, 160)),
  );
  return h(
    "div.tool",
    { key: id, "data-status": status },
    kept(stampOf(step), () => build(h("details", { ontoggle }, summary))),
    h(
      "p.result",
      null,
      status !== "completed" && badge(status),
      decisions.map(({ decision, by }) => h("span.tag", null, `${decision} by ${by}`)),
      h("span.text", null, status === "completed" ? step.gist : error?.message),
    ),
  );
}
