// A value of a run. What is long or deep is put in the document only when someone asks for it.

import { build, h } from "./dom.js";
import { Raw, entriesOf, fieldOf, isObject, stringify } from "./json.js";
import { say } from "./screen.js";
import { count, number, shorten, upright } from "./words.js";

/** How many entries and characters appear at a time. */
const [ENTRIES, CHARACTERS] = [50, 4000];
/** About how many entries are open at first. */
const OPEN = 60;

/** @param {Json} value @param {string} name For its file. */
export function valueBox(value, name) {
  const onclick = () => {
    const text = stringify(value, "");
    const isRedacted = text.includes("[redacted]");
    download(new Blob([text]), `${name}${isRedacted ? ".redacted" : ""}.json`);
    if (isRedacted) say("What looks like a credential is redacted in the file, as it is here.");
  };
  const save = h("button.quiet.save", { onclick }, "Save as JSON");
  return build(h("div.value", null, node(value, { room: OPEN }), save));
}

/** @param {Blob} blob @param {string} name */
function download(blob, name) {
  // With this type no browser opens it as a page of this origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  build(h("a", { href, download: name })).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {Json} value @returns {[string, string] | null} Its base64 and its media type. */
function bytesOf(value) {
  const [data, mime] = [fieldOf(value, "$bytes"), fieldOf(value, "mime")];
  const fits = typeof data === "string" && typeof mime === "string" && Object.keys(value ?? {}).length === 2;
  return fits && !/[^A-Za-z0-9+/=]/.test(data) ? [data, mime] : null;
}

/** @param {Json} value @returns {[string, Json][]} */
function partsOf(value) {
  return (Array.isArray(value) || isObject(value)) && !bytesOf(value) ? entriesOf(value) : [];
}

/** @param {Json} value @param {{room: number}} budget @returns {HTMLElement} */
function node(value, budget) {
  const [bytes, entries] = [bytesOf(value), partsOf(value)];
  if (bytes) return media(...bytes);
  if (typeof value === "string") return longText(value, value.includes("\n") ? "block" : "string");
  if (!entries.length) return build(h("span.literal", null, value instanceof Raw ? value.text : stringify(value)));
  const list = build(h("div.entries"));
  const more = build(h("button.quiet", { onclick: () => extend({ room: 0 }) }));
  let shown = 0;
  const extend = (/** @type {{room: number}} */ budget) => {
    const next = entries.slice(shown, (shown += ENTRIES));
    budget.room -= next.length;
    more.before(...next.map(([name, field]) => entry(name, field, budget)));
    more.textContent = `Show more: ${number(entries.length - shown)} not shown`;
    more.hidden = shown >= entries.length;
  };
  list.append(more);
  extend(budget);
  return list;
}

/** @param {string} name @param {Json} value @param {{room: number}} budget */
function entry(name, value, budget) {
  const [key, size] = [h("span.key", null, shorten(name, 500)), partsOf(value).length];
  if (!size) return build(h("div.entry", null, key, node(value, budget)));
  const open = size <= budget.room;
  const ontoggle = () => element.childElementCount > 1 || element.append(node(value, { room: OPEN }));
  const summary = h("summary", null, key, h("span.muted", null, count(size, Array.isArray(value) ? "item" : "field")));
  const element = build(h("details", { open, ontoggle }, summary, open && node(value, budget)));
  return element;
}

/** @param {string} text @param {string} style */
export function longText(text, style) {
  const body = build(h("span.text", { class: style }));
  const more = build(h("button.quiet", { onclick: () => extend() }));
  let shown = 0;
  const extend = () => {
    shown = Math.max(CHARACTERS, shown * 8);
    body.textContent = upright(text.slice(0, shown));
    more.textContent = `Show more: ${count(text.length - shown, "character")} not shown`;
    more.hidden = shown >= text.length;
  };
  extend();
  return build(h("span.long", null, body, more));
}

/** @param {string} data @param {string} mime */
function media(data, mime) {
  const [, kind, subtype = "bin"] = /^([a-z]+)\/([\w.+-]+)\s*(;|$)/.exec(mime.toLowerCase()) ?? [];
  const size = Math.floor((data.length * 3) / 4) - (data.endsWith("==") ? 2 : data.endsWith("=") ? 1 : 0);
  const src = `data:${kind}/${subtype};base64,${data}`;
  const onerror = (/** @type {Event} */ event) =>
    /** @type {Element} */ (event.target).replaceWith(
      build(h("span.muted", null, "This browser cannot show or play it.")),
    );
  const onclick = () =>
    download(
      new Blob([Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))]),
      `bytes.${kind === "image" || kind === "audio" ? subtype.split("+")[0] : "bin"}`,
    );
  return build(
    h(
      "figure.media",
      null,
      kind === "image" && h("img", { src, alt: `An image of the type ${mime}`, onerror }),
      kind === "audio" && h("audio", { src, controls: true, preload: "metadata", onerror }),
      h(
        "figcaption.muted",
        null,
        `${shorten(mime, 100)}, ${count(size, "byte")} `,
        h("button.quiet", { onclick }, "Save"),
      ),
    ),
  );
}
