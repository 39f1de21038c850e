// JSON without loss. The browser's own reader rounds a 64-bit id to another that looks as good, takes 2.0 for 2, and
// moves keys that are numbers to the front.

/** JSON that is kept as its text. */
export class Raw {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** The fields of the API that hold a run's own values. Outside them, the page calculates with numbers. */
const VALUES = ["args", "value", "items", "default", "enum"];
const MAY_LOSE = /\d{16}|(?<!"cost":0)\.0\b|\de[-+\d]|"\d+":/;
const SCALAR = /[^,\]}]+/y;

/** @type {WeakMap<object, string[]>} */
const orders = new WeakMap();

/** @param {string} text As the server writes it, without spaces. @returns {unknown} */
export function parse(text) {
  const quick = JSON.parse(text);
  if (!MAY_LOSE.test(text)) return quick;
  let at = 0;
  const string = () => {
    const start = at++;
    while (text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
    return /** @type {string} */ (JSON.parse(text.slice(start, ++at)));
  };
  /** @template T @param {() => T} member */
  const members = (member) => {
    const all = [];
    if ("]}".includes(text.charAt(at + 1))) at += 1;
    while (!"]}".includes(text.charAt(at++))) all.push(member());
    return all;
  };
  /** @param {boolean} isExact @returns {[string, Json]} */
  const field = (isExact) => {
    const name = string();
    at += 1;
    return [name, read(isExact || VALUES.includes(name))];
  };
  /** @param {boolean} isExact @returns {Json} */
  const read = (isExact) => {
    if (text[at] === '"') return string();
    if (text[at] === "[") return members(() => read(isExact));
    if (text[at] === "{") return objectOf(members(() => field(isExact)));
    SCALAR.lastIndex = at;
    const [source = ""] = SCALAR.exec(text) ?? [];
    at += source.length;
    return isExact && String(JSON.parse(source)) !== source ? new Raw(source) : JSON.parse(source);
  };
  return read(false);
}

/**
 * An object that keeps its fields in this order.
 * @param {[string, Json][]} entries
 */
export function objectOf(entries) {
  const object = Object.fromEntries(entries);
  orders.set(
    object,
    entries.map(([name]) => name),
  );
  return object;
}

/** @template T @param {Record<string, T> | T[]} object @returns {[string, T][]} */
export function entriesOf(object) {
  return orders.get(object)?.map((name) => [name, Reflect.get(object, name)]) ?? Object.entries(object);
}

/** @param {unknown} value @param {string} [margin] With one, even an empty one, it is indented. @returns {string} */
export function stringify(value, margin) {
  if (value instanceof Raw) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const inner = margin === undefined ? undefined : `${margin}  `;
  const parts = Array.isArray(value)
    ? value.map((item) => stringify(item, inner))
    : entriesOf(/** @type {Record<string, unknown>} */ (value))
        .filter(([, field]) => field !== undefined)
        .map(([name, field]) => `${JSON.stringify(name)}: ${stringify(field, inner)}`);
  const body =
    inner === undefined || !parts.length ? parts.join(", ") : `\n${inner}${parts.join(`,\n${inner}`)}\n${margin}`;
  return Array.isArray(value) ? `[${body}]` : `{${body}}`;
}

/** @param {Json | undefined} value @returns {value is {[key: string]: Json}} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Raw);
}

/** @param {Json | undefined} value @param {string} name */
export function fieldOf(value, name) {
  return isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
}
