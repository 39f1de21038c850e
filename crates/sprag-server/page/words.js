// Numbers, times and statuses in words. What is unknown is said to be so, and never shown as nothing.

const NUMBER = new Intl.NumberFormat("en");
const COST = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
});
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** Those of runs and of steps, the most pressing first. */
export const STATUSES = [
  "uncertain",
  "failed",
  "blocked",
  "waiting",
  "held",
  "running",
  "queued",
  "paused",
  "unfinished",
  "unrecorded",
  "cancelled",
  "completed",
  "dropped",
  "skipped",
];

/** @param {string} status */
export const isFinal = (status) => ["completed", "failed", "cancelled"].includes(status);
/** @param {number} amount */
export const number = (amount) => NUMBER.format(amount);
/** @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));
/** @param {string} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(millis))} ms`;
  if (seconds < 60) return `${(millis / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 86_400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86_400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

/** @param {string} from @param {string | null} to Null for now. */
export const between = (from, to) => duration((to ? Date.parse(to) : Date.now()) - Date.parse(from));

/**
 * "5 min ago", "in 3 h".
 * @param {string} time
 */
export function distance(time) {
  const ahead = Date.parse(time) - Date.now();
  if (ahead <= 0 && ahead > -10_000) return "just now";
  const rough =
    Math.abs(ahead) < 60_000
      ? `${Math.abs(Math.ceil(ahead / 1000))} s`
      : duration(Math.abs(ahead)).replace(/ \d+ s$/, "");
  return ahead > 0 ? `in ${rough}` : `${rough} ago`;
}

/**
 * Empty if no model was called.
 * @param {Usage} usage
 */
export function tokens({ input_tokens: input, output_tokens: output }) {
  if (input === null || output === null) return "unknown";
  return input + output === 0 ? "" : `${number(input)} in · ${number(output)} out`;
}

/** @param {Usage} usage */
export function cost(usage) {
  if (usage.cost === null) return "unknown";
  return usage.cost === 0 && !tokens(usage) ? "" : COST.format(usage.cost);
}

/** @param {Counts} counts */
export const sum = (counts) => Object.values(counts).reduce((all, some) => all + some, 0);

/**
 * The statuses that occur, the most pressing first.
 * @param {Counts} counts
 */
export const present = (counts) => STATUSES.filter((status) => counts[status]);

/**
 * "1 failed, 11 completed".
 * @param {Counts} counts
 */
export const tally = (counts) =>
  present(counts)
    .map((status) => `${number(counts[status] ?? 0)} ${status}`)
    .join(", ");

/** @param {string} text @param {number} most */
export function shorten(text, most) {
  const characters = [...text.slice(0, 2 * most + 2)];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/**
 * An address as the graph has it.
 * @param {string} address
 */
export const pattern = (address) => address.replace(/\[\d+\]/g, "[*]");

/**
 * A character that would turn the text after it around is spelt out.
 * @param {string} text
 */
export const upright = (text) => text.replaceAll("\u202d", "<U+202D>").replaceAll("\u202e", "<U+202E>");
