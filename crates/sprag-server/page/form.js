// Fields for a value of a JSON Schema. They only read what was typed: the server checks it against the whole schema.

import { build, h, render } from "./dom.js";
import { Raw, entriesOf, fieldOf, objectOf, stringify } from "./json.js";

/**
 * `read` gives undefined for what is left out, and fails with words for the person. A slot with a default of its own
 * is not `isOptional`, since leaving it empty would send that default unseen.
 * @typedef {{element: HTMLElement, read: () => Promise<Json | undefined>}} Field
 * @typedef {{name: string, schema: Schema, isOptional: boolean, preset?: Json}} Slot
 */

/** As base64 it then fits in a request. */
const MAX_FILE = 23 << 20;

/**
 * The fields of a whole value. One that has several can also be typed as JSON.
 * @param {string} name
 * @param {Schema} schema
 * @param {Json} [preset]
 * @returns {Field}
 */
export function form(name, schema, preset = schema.default) {
  const slot = { name, schema, isOptional: false, preset };
  if (!schema.properties || isBytes(schema)) return field(slot);
  const [fields, json] = [record(slot), jsonField({ ...slot, name: `${name}, as JSON` })];
  const hasFields = Object.keys(schema.properties).length > 0;
  const element = build(h("div.form"));
  let isJson = false;
  const onclick = () => {
    isJson = !isJson;
    draw();
  };
  const draw = () => {
    const toggle = h("button.quiet", { type: "button", onclick }, isJson ? "Use the fields" : "Type JSON instead");
    render(element, (isJson ? json : fields).element, hasFields && toggle);
  };
  draw();
  return { element, read: () => (isJson ? json : fields).read() };
}

/** @param {Schema} schema */
const isBytes = (schema) => Object.keys(schema.properties ?? {}).join() === "$bytes,mime";

/** @param {Slot} slot @returns {Field} */
function field(slot) {
  const { schema, isOptional, preset } = slot;
  const [only, other, ...rest] = schema.anyOf ?? [];
  if (isOptional && preset === null) return field({ ...slot, preset: undefined });
  if (isOptional && only && other?.type === "null" && !rest.length) return field({ ...slot, schema: only });
  const [type, ...others] = [schema.type].flat().filter((it) => it !== "null" || !isOptional);
  if (others.length) return jsonField(slot);
  if (schema.enum || type === "boolean") return choice(slot);
  if (type === "string") return text(slot);
  if (type === "integer" || type === "number") return numeral(slot, type);
  if (isBytes(schema)) return file(slot);
  if (type === "object" && schema.properties) return group(slot, record(slot));
  if (type === "array" && schema.items?.type && !schema.prefixItems) return group(slot, list(slot));
  return jsonField(slot);
}

/** @param {Slot} slot @param {import("./dom.js").Plan} plan @param {string} [kind] */
function labelled({ name, schema, isOptional }, plan, kind) {
  const control = /** @type {HTMLInputElement} */ (build(plan));
  control.required = !isOptional;
  const note = [kind, isOptional && "optional"].filter(Boolean).join(", ");
  const title = h("span.name", null, name, note && h("span.muted", null, ` ${note}`));
  const about = schema.description && h("span.muted.text", null, schema.description);
  return { element: build(h("label.field", null, title, about, control)), control };
}

/** @param {Slot} slot @returns {Field} */
function text(slot) {
  const { element, control } = labelled(slot, h("textarea", { rows: 1, value: slot.preset }));
  control.required &&= slot.preset === undefined;
  // A text area changes line ends, so a default that nobody has touched is sent as it was.
  const untouched = control.value;
  const read = async () => {
    if (control.value === untouched) return slot.preset;
    return control.value === "" && slot.isOptional ? undefined : control.value;
  };
  return { element, read };
}

/** @param {Slot} slot @param {"integer" | "number"} type @returns {Field} */
function numeral(slot, type) {
  const pattern = `\\s*-?(0|[1-9]\\d*)${type === "integer" ? "" : "(\\.\\d+)?([eE][\\-+]?\\d+)?"}\\s*`;
  const title = type === "integer" ? "A whole number, such as 1200" : "A number, such as 1200.50";
  const value = slot.preset === undefined ? "" : stringify(slot.preset);
  const { element, control } = labelled(slot, h("input.short", { pattern, value, title }), type);
  return { element, read: async () => (control.value.trim() ? new Raw(control.value.trim()) : undefined) };
}

/** @param {Slot} slot @returns {Field} */
function choice(slot) {
  const values = slot.schema.enum ?? [true, false];
  const chosen = values.findIndex((it) => slot.preset !== undefined && stringify(it) === stringify(slot.preset));
  const label = (/** @type {Json} */ it) =>
    typeof it === "string" && it ? it : it === true ? "Yes" : it === false ? "No" : stringify(it);
  const blank = (slot.isOptional || chosen < 0) && h("option", { value: "" }, slot.isOptional ? "(none)" : "Choose…");
  const options = values.map((it, at) => h("option", { value: at }, label(it)));
  const { element, control } = labelled(slot, h("select.short", { value: chosen < 0 ? "" : chosen }, blank, options));
  return { element, read: async () => (control.value === "" ? undefined : values[Number(control.value)]) };
}

/** @param {Slot} slot @returns {Field} */
function file(slot) {
  const { element, control } = labelled(slot, h("input", { type: "file" }), slot.preset ? "has a default" : "");
  control.required &&= !slot.preset;
  const read = async () => {
    const chosen = control.files?.[0];
    if (!chosen) return slot.preset;
    if (chosen.size > MAX_FILE) throw new Error(`${slot.name}: the file is larger than ${MAX_FILE >> 20} MiB.`);
    /** @type {string} */
    const url = await new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(String(reader.result));
      reader.onerror = () => reject(new Error(`${slot.name}: the file cannot be read.`));
      reader.readAsDataURL(chosen);
    });
    return { $bytes: url.split(",")[1] ?? "", mime: chosen.type || "application/octet-stream" };
  };
  return { element, read };
}

/** @param {Slot} slot @returns {Field} */
export function jsonField(slot) {
  const value = slot.preset === undefined ? "" : stringify(slot.preset, "");
  const area = h("textarea.mono", { rows: 2, spellcheck: "false", value });
  const { element, control } = labelled(slot, area, slot.name.endsWith("JSON") ? "" : "JSON");
  const read = async () => {
    if (!control.value.trim()) return undefined;
    try {
      JSON.parse(control.value);
    } catch (cause) {
      throw new Error(`${slot.name}: that is not JSON. Text goes in double quotes. (${String(cause)})`, { cause });
    }
    return new Raw(control.value);
  };
  return { element, read };
}

/** @param {Slot} slot @returns {Field} */
function record({ schema: { properties = {}, required = [] }, preset }) {
  const fields = entriesOf(properties).map(([name, schema]) => {
    const [given, isOptional] = [fieldOf(preset, name), !required.includes(name) && (schema.default ?? null) === null];
    return { name, ...field({ name, schema, isOptional, preset: given === undefined ? schema.default : given }) };
  });
  const read = async () => {
    const values = await Promise.all(fields.map((it) => it.read()));
    return objectOf(fields.flatMap(({ name }, at) => (values[at] === undefined ? [] : [[name, values[at]]])));
  };
  const elements = fields.map(({ element }) => element);
  return { element: build(h("div.fields", null, elements)), read };
}

/** @param {Slot} slot @returns {Field} */
function list({ name, schema: { items = {} }, preset }) {
  /** @type {Set<Field>} */
  const fields = new Set();
  const add = (/** @type {Json | undefined} */ preset) => {
    const item = field({ name: `${name} item`, schema: items, isOptional: false, preset });
    const onclick = () => {
      fields.delete(item);
      row.remove();
      adder.focus();
    };
    const row = build(h("div.item", null, item.element, h("button.quiet", { type: "button", onclick }, "Remove")));
    fields.add(item);
    adder.before(row);
    return /** @type {HTMLElement | null} */ (row.querySelector("input, select, textarea"));
  };
  const adder = build(h("button", { type: "button", onclick: () => add(items.default)?.focus() }, "Add an item"));
  const element = build(h("div.fields", null, adder));
  (Array.isArray(preset) ? preset : []).forEach(add);
  return { element, read: () => Promise.all([...fields].map(async (item) => (await item.read()) ?? null)) };
}

/**
 * One that may be left out has a box to tick.
 * @param {Slot} slot
 * @param {Field} inner
 * @returns {Field}
 */
function group({ name, schema, isOptional, preset }, inner) {
  const onchange = () => (element.disabled = inner.element.hidden = !element.disabled);
  const box = h("input", { type: "checkbox", checked: preset !== undefined, onchange });
  const legend = h(
    "legend",
    null,
    isOptional ? h("label.check", null, box, name, h("span.muted", null, "optional")) : name,
  );
  const about = schema.description && h("p.muted.text", null, schema.description);
  const element = /** @type {HTMLFieldSetElement} */ (build(h("fieldset", null, legend, about, inner.element)));
  element.disabled = inner.element.hidden = isOptional && preset === undefined;
  return { element, read: async () => (element.disabled ? undefined : inner.read()) };
}
