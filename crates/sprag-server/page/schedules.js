// The schedules, with their next and skipped slots.

import { get } from "./api.js";
import { h } from "./dom.js";
import { empty, facts, faultBox, runLink, when } from "./parts.js";
import { link } from "./place.js";
import { count, moment, number } from "./words.js";

const REASONS = new Map([
  ["missed", "No server was there in time"],
  ["overlap", "An earlier run had not ended"],
  ["full", "Too many slots were waiting"],
  ["refused", "The run was refused"],
]);

/** @returns {import("./screen.js").View} */
export function schedulesView() {
  return {
    async load() {
      /** @type {{schedules: Schedule[]}} */
      const { schedules } = await get(["schedules"]);
      const draw = () => [
        h("div.heading.narrow", null, h("h1", null, "Schedules")),
        schedules.length
          ? schedules.map(card)
          : empty("No schedules", [
              "Add them under ",
              h("code", null, "schedules"),
              " in ",
              h("code", null, "sprag.yaml"),
              ".",
            ]),
      ];
      return { title: "Schedules", draw, again: 1000 };
    },
  };
}

/** @param {Schedule} schedule */
function card({
  name,
  workflow,
  timing,
  overlap,
  max_runs: most,
  next,
  waiting,
  started,
  last_run: last,
  skipped,
  skips,
}) {
  return h(
    "article.card.schedule.narrow",
    { key: name, "aria-label": name },
    h("header", null, h("h2", null, name), h("code", null, timing)),
    facts([
      ["Workflow", h("a", { href: link("workflows", workflow) }, workflow)],
      [
        "Next slot",
        next ? [when(next), h("span.muted", null, ` · ${moment(next)}`)] : "none: it has started all its runs",
      ],
      ["Started", most === null ? count(started, "run") : `${number(started)} of ${count(most, "run")}`],
      ["Last run", last && runLink(last)],
      ["On overlap", overlap],
      ["Waiting", waiting.length > 0 && count(waiting.length, "slot")],
    ]),
    skipped > 0 &&
      h(
        "details",
        { open: true },
        h("summary", null, `${count(skipped, "slot")} skipped`),
        h("ul.plain.skips", { tabindex: 0 }, skips.map(skip)),
      ),
  );
}

/** @param {Skip} skip */
function skip({ first, last, reason, count: slots, error }) {
  const times = slots > 1 ? `${count(slots, "slot")} from ${moment(first)} to ${moment(last)}` : moment(first);
  return h(
    "li",
    null,
    h("p", null, REASONS.get(reason) ?? reason, h("span.muted", null, ` · ${times}`)),
    error && faultBox(error),
  );
}
