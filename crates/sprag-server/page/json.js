// JSON without loss. A JavaScript number would round a 64-bit id to another that looks as good, and show 2.0 as 2.

/** JSON that is kept as its text. */
export class Raw {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** The API's own fractions, which the page calculates with. */
const FIGURES = ["cost", "spent", "duplicate_score"];

/** @param {string} name @param {unknown} value @param {{source?: string}} [context] Older browsers give none. */
function keepExact(name, value, context) {
  if (!Number.isInteger(value)) return value;
  if (!Number.isSafeInteger(value)) return new Raw(context?.source ?? `about ${String(value)}`);
  return context?.source?.includes(".") && !FIGURES.includes(name) ? new Raw(context.source) : value;
}

/** @param {string} text @returns {unknown} */
export function parse(text) {
  // Looking at each value is many times slower, and seldom needed.
  return /\d{16}|(?<!"cost":0)\.0\b/.test(text) ? JSON.parse(text, keepExact) : JSON.parse(text);
}

/** @param {unknown} value @param {string} [margin] With one, even an empty one, it is indented. @returns {string} */
export function stringify(value, margin) {
  if (value instanceof Raw) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const inner = margin === undefined ? undefined : `${margin}  `;
  const parts = Array.isArray(value)
    ? value.map((item) => stringify(item, inner))
    : Object.entries(value)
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
