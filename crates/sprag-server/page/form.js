// Fields for a value of a JSON Schema. They only read what was typed: the server checks it against the whole schema.

import { build, h, render } from "./dom.js";
import { Raw, fieldOf, stringify } from "./json.js";

/**
 * `read` gives undefined for what is left out, and fails with words for the person.
 * @typedef {{element: HTMLElement, read: () => Promise<Json | undefined>}} Field
 * @typedef {(name: string, schema: Schema, isRequired: boolean) => Field} Maker
 */

/** As base64 it then fits in a request. */
const MAX_FILE = 23 << 20;

/**
 * The fields of a whole value. One that has several can also be typed as JSON.
 * @param {string} name
 * @param {Schema} schema
 * @returns {Field}
 */
export function form(name, schema) {
  if (!schema.properties || isBytes(schema)) return field(name, schema, true);
  const [fields, json] = [record(schema), jsonField(`${name}, as JSON`, schema, true)];
  const element = build(h("div.form"));
  let isJson = false;
  const draw = () => {
    const onclick = () => {
      isJson = !isJson;
      draw();
    };
    const hasFields = Object.keys(schema.properties ?? {}).length > 0;
    render(
      element,
      (isJson ? json : fields).element,
      hasFields && h("button.quiet", { type: "button", onclick }, isJson ? "Use the fields" : "Type JSON instead"),
    );
  };
  draw();
  return { element, read: () => (isJson ? json : fields).read() };
}

/** @param {Schema} schema */
const isBytes = (schema) => Object.keys(schema.properties ?? {}).join() === "$bytes,mime";

/** @type {Maker} */
function field(name, schema, isRequired) {
  const [only, other, ...rest] = schema.anyOf ?? [];
  if (only && other?.type === "null" && !rest.length && !isRequired)
    return field(name, { default: schema.default, ...only }, false);
  if (schema.default === null && !isRequired) return field(name, { ...schema, default: undefined }, false);
  const [type, ...others] = [schema.type].flat().filter((it) => it !== "null" || isRequired);
  if (others.length) return jsonField(name, schema, isRequired);
  if (schema.enum || type === "boolean") return choice(name, schema, isRequired);
  if (type === "string") return text(name, schema, isRequired);
  if (type === "integer" || type === "number") return numeral(name, { ...schema, type }, isRequired);
  if (isBytes(schema)) return file(name, schema, isRequired);
  if (type === "object" && schema.properties) return group(name, schema, isRequired, record(schema));
  if (type === "array" && schema.items?.type && !schema.prefixItems)
    return group(name, schema, isRequired, list(name, schema));
  return jsonField(name, schema, isRequired);
}

/**
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @param {import("./dom.js").Plan} plan
 * @param {string} [kind]
 */
function labelled(name, schema, isRequired, plan, kind) {
  const control = /** @type {HTMLInputElement} */ (build(plan));
  control.required = isRequired;
  const note = [kind, !isRequired && schema.default === undefined && "optional"].filter(Boolean).join(", ");
  const element = build(
    h(
      "label.field",
      null,
      h("span.name", null, name, note && h("span.muted", null, ` ${note}`)),
      schema.description && h("span.muted.text", null, schema.description),
      control,
    ),
  );
  return { element, control };
}

/** @type {Maker} */
function text(name, schema, isRequired) {
  const preset = typeof schema.default === "string" ? schema.default : undefined;
  const { element, control } = labelled(
    name,
    schema,
    isRequired && preset === undefined,
    h("textarea", { rows: 1, value: preset }),
  );
  // A text area changes line ends, so a default that nobody has touched is sent as it was.
  const untouched = control.value;
  return {
    element,
    read: async () => (control.value === untouched ? (preset ?? (isRequired ? "" : undefined)) : control.value),
  };
}

/** @type {Maker} */
function numeral(name, schema, isRequired) {
  const isWhole = schema.type === "integer";
  const pattern = `\\s*-?(0|[1-9]\\d*)${isWhole ? "" : "(\\.\\d+)?([eE][\\-+]?\\d+)?"}\\s*`;
  const value = schema.default === undefined ? "" : stringify(schema.default);
  const plan = h("input.short", {
    pattern,
    value,
    title: isWhole ? "A whole number, such as 1200" : "A number, such as 1200.50",
  });
  const { element, control } = labelled(name, schema, isRequired || value !== "", plan, isWhole ? "integer" : "number");
  return { element, read: async () => (control.value.trim() ? new Raw(control.value.trim()) : undefined) };
}

/** @type {Maker} */
function choice(name, schema, isRequired) {
  const values = schema.enum ?? [true, false];
  const preset = values.findIndex((it) => schema.default !== undefined && stringify(it) === stringify(schema.default));
  const label = (/** @type {Json} */ it) =>
    typeof it === "string" && it ? it : it === true ? "Yes" : it === false ? "No" : stringify(it);
  const options = [
    preset < 0 && h("option", { value: "" }, isRequired ? "Choose…" : "(none)"),
    values.map((it, at) => h("option", { value: at }, label(it))),
  ];
  const { element, control } = labelled(
    name,
    schema,
    isRequired,
    h("select.short", { value: preset < 0 ? "" : preset }, options),
  );
  return { element, read: async () => (control.value === "" ? undefined : values[Number(control.value)]) };
}

/** @type {Maker} */
function file(name, schema, isRequired) {
  const { element, control } = labelled(name, schema, isRequired, h("input", { type: "file" }));
  const read = async () => {
    const chosen = control.files?.[0];
    if (!chosen) return undefined;
    if (chosen.size > MAX_FILE) throw new Error(`${name}: the file is larger than ${MAX_FILE >> 20} MiB.`);
    /** @type {string} */
    const url = await new Promise((resolve, reject) => {
      const reader = new FileReader();
      reader.onload = () => resolve(String(reader.result));
      reader.onerror = () => reject(new Error(`${name}: the file cannot be read.`));
      reader.readAsDataURL(chosen);
    });
    return { $bytes: url.split(",")[1] ?? "", mime: chosen.type || "application/octet-stream" };
  };
  return { element, read };
}

/** @type {Maker} */
export function jsonField(name, schema, isRequired) {
  const value = schema.default === undefined ? "" : stringify(schema.default, "");
  const { element, control } = labelled(
    name,
    schema,
    isRequired,
    h("textarea.mono", { rows: 2, spellcheck: "false", value }),
    name.endsWith("JSON") ? "" : "JSON",
  );
  const read = async () => {
    if (!control.value.trim()) return undefined;
    try {
      JSON.parse(control.value);
    } catch (why) {
      throw new Error(
        `${name}: that is not JSON. Text goes in double quotes. (${/** @type {Error} */ (why).message})`,
        { cause: why },
      );
    }
    return new Raw(control.value);
  };
  return { element, read };
}

/** @param {Schema} schema @returns {Field} */
function record({ properties = {}, required = [], default: presets }) {
  const fields = Object.entries(properties).map(([name, schema]) => {
    const preset = fieldOf(presets, name);
    return {
      name,
      ...field(name, preset === undefined ? schema : { ...schema, default: preset }, required.includes(name)),
    };
  });
  const read = async () => {
    const entries = await Promise.all(fields.map(async ({ name, read }) => [name, await read()]));
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  return {
    element: build(
      h(
        "div.fields",
        null,
        fields.map(({ element }) => element),
      ),
    ),
    read,
  };
}

/** @param {string} name @param {Schema} schema @returns {Field} */
function list(name, { items = {}, default: presets }) {
  /** @type {Set<Field>} */
  const fields = new Set();
  const adder = build(
    h(
      "button",
      {
        type: "button",
        onclick: () =>
          add(undefined)
            .querySelector(/** @type {"input"} */ ("input, select, textarea"))
            ?.focus(),
      },
      "Add an item",
    ),
  );
  const element = build(h("div.fields", null, adder));
  const add = (/** @type {Json | undefined} */ preset) => {
    const item = field(`${name} item`, preset === undefined ? items : { ...items, default: preset }, true);
    const onclick = () => {
      fields.delete(item);
      row.remove();
      adder.focus();
    };
    const row = build(h("div.item", null, item.element, h("button.quiet", { type: "button", onclick }, "Remove")));
    fields.add(item);
    adder.before(row);
    return row;
  };
  (Array.isArray(presets) ? presets : []).forEach(add);
  return { element, read: () => Promise.all([...fields].map(async (item) => (await item.read()) ?? null)) };
}

/**
 * One that may be left out has a box to tick.
 * @param {string} name
 * @param {Schema} schema
 * @param {boolean} isRequired
 * @param {Field} inner
 * @returns {Field}
 */
function group(name, schema, isRequired, inner) {
  const isOptional = !isRequired && schema.default === undefined;
  const onchange = () => (element.disabled = inner.element.hidden = !element.disabled);
  const legend = isOptional
    ? h("label.check", null, h("input", { type: "checkbox", onchange }), name, h("span.muted", null, "optional"))
    : name;
  const element = /** @type {HTMLFieldSetElement} */ (
    build(
      h(
        "fieldset",
        { disabled: isOptional },
        h("legend", null, legend),
        schema.description && h("p.muted.text", null, schema.description),
        inner.element,
      ),
    )
  );
  inner.element.hidden = isOptional;
  return { element, read: async () => (element.disabled ? undefined : inner.read()) };
}
