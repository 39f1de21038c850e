// The buttons that act on a run or one of its steps.

import { confirmThen } from "./action.js";
import { faultOf, freshKey, post } from "./api.js";
import { h } from "./dom.js";
import { go, link } from "./place.js";
import { refresh, say } from "./screen.js";
import { isFinal } from "./words.js";

/** @param {string} run @param {string} command @param {object} body @param {string} key */
async function send(run, command, body, key) {
  if (command === "pause") say("Running steps get five seconds to finish.");
  const report = await post(["runs", run, command], body, key);
  say(`The run is ${report.status}.`);
  refresh();
}

/** @param {string} label @param {() => void} onclick @param {string} [style] */
const button = (label, onclick, style) => h("button", { key: label, onclick, class: style }, label);

/** @param {string} run @param {string | undefined} from */
function rerun(run, from) {
  const reused = from ? "Successes before this step are reused" : "Every unchanged success is reused";
  const text = `A new run starts, with the workflow as it is now. ${reused}, and a write that was made before asks for approval first.`;
  const work = async (/** @type {string} */ key) =>
    go(link("runs", (await post(["runs", run, "rerun"], { from }, key)).run));
  confirmThen({ title: from ? `Rerun from ${from}?` : "Rerun?", text, label: "Rerun" }, work);
}

/** @param {Progress} progress @param {boolean} needsPerson */
export function runCommands({ run, status, parent, served, durability, rows }, needsPerson) {
  const isResumable = durability !== "none" || rows !== null;
  // A server drives its own runs on, and any run once a decision has come through it.
  const isStalled =
    status === "paused" ? isResumable : ["queued", "waiting", "blocked"].includes(status) && !served && !needsPerson;
  const atOnce = (
    /** @type {string} */ label,
    /** @type {string} */ command,
    /** @type {string} */ target,
    style = "",
  ) =>
    button(
      label,
      () => send(target, command, {}, freshKey()).catch((thrown) => say(`Not done: ${faultOf(thrown).message}`, true)),
      style,
    );
  const text = "Its steps stop at once, and it cannot be resumed. A write that is cut is listed as uncertain.";
  const cancel = () =>
    confirmThen({ title: "Cancel this run?", text, label: "Cancel the run", style: "danger" }, (key) =>
      send(run, "cancel", {}, key),
    );
  return h(
    "div.buttons",
    null,
    isFinal(status)
      ? button("Rerun", () => rerun(run, undefined))
      : [
          ["running", "queued"].includes(status) && !parent && isResumable && atOnce("Pause", "pause", run),
          status === "held" && atOnce("Admit", "admit", run),
          isStalled &&
            atOnce(
              parent ? "Resume its batch" : "Resume",
              "resume",
              parent ?? run,
              status === "paused" ? "primary" : "",
            ),
          button("Cancel", cancel, "danger"),
        ],
  );
}

/** @param {Progress} progress @param {Step} step */
export function stepCommands({ run, status }, { id, ended_at: end }) {
  const words = {
    title: `Cancel ${id}?`,
    text: "It stops at once, with all inside it.",
    label: "Cancel the step",
    style: "danger",
  };
  if (isFinal(status))
    return h(
      "div.buttons",
      null,
      button("Rerun from this step", () => rerun(run, id)),
    );
  return (
    !end &&
    h(
      "div.buttons",
      null,
      button("Cancel this step", () => confirmThen(words, (key) => send(run, "cancel", { id }, key)), "danger"),
    )
  );
}
