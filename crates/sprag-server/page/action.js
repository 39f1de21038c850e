// Forms and dialogs that make one request, and show why if it is refused.

import { faultOf, freshKey } from "./api.js";
import { build, h, region, render } from "./dom.js";
import { faultBox } from "./parts.js";

/**
 * `unchecked` is for a choice that does not read the fields.
 * @typedef {{label: string, style?: string, unchecked?: boolean, work: () => Promise<unknown>}} Choice
 * @typedef {import("./dom.js").Child} Child
 */

/**
 * With several choices, Enter in a field picks none: a reason for denying must not approve.
 * @param {Child} fields @param {Choice[]} choices
 */
export function actionForm(fields, choices) {
  const problem = build(h("div.problem", { role: "alert" }));
  let isBusy = false;
  const choose = async (/** @type {Choice} */ choice) => {
    if (isBusy || !(choice.unchecked || form.reportValidity())) return;
    isBusy = true;
    form.setAttribute("aria-busy", "true");
    render(problem);
    await choice.work().catch((thrown) => render(problem, faultBox(faultOf(thrown))));
    isBusy = false;
    form.removeAttribute("aria-busy");
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    if (choices.length === 1 && choices[0]) void choose(choices[0]);
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || onsubmit(event);
  const button = (/** @type {Choice} */ choice) => {
    const onclick = (/** @type {MouseEvent} */ event) => {
      event.preventDefault();
      // The second click of a double click may land on the next form, which has moved up in the meantime.
      if (event.detail <= 1) void choose(choice);
    };
    return h("button", { class: choice.style, type: choices.length > 1 ? "button" : "submit", onclick }, choice.label);
  };
  const form = /** @type {HTMLFormElement} */ (
    build(h("form", { onsubmit, onkeydown }, fields, problem, h("div.buttons", null, choices.map(button))))
  );
  return form;
}

/**
 * Asks before something that cannot be undone. `work` gets the same idempotency key each time that it is tried.
 * @param {{title: string, text: string, label: string, style?: string}} words @param {(key: string) => Promise<unknown>} work
 */
export function confirmThen({ title, text, label, style = "primary" }, work) {
  const key = freshKey();
  const close = async () => dialog.close();
  const form = actionForm(
    [],
    [
      { label: "Go back", work: close },
      { label, style, work: () => work(key).then(close) },
    ],
  );
  const onclose = () => {
    dialog.remove();
    if (document.activeElement === document.body) region("main").focus({ preventScroll: true });
  };
  const dialog = /** @type {HTMLDialogElement} */ (
    build(h("dialog", { onclose, "aria-label": title }, h("h2", null, title), h("p", null, text), form))
  );
  document.body.append(dialog);
  dialog.showModal();
}
