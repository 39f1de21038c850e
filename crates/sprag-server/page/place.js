// Where the page is. All of it is in the URL's fragment, so every view has a link.

import { queryText } from "./api.js";

/** @typedef {{section: string, name: string, query: Record<string, string>}} Place */

/** @returns {Place} */
export function here() {
  const [, section = "", name = "", query = ""] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const decoded = new URLSearchParams(`name=${name.replaceAll("&", "%26")}`).get("name") ?? "";
  return { section: section || "runs", name: decoded, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} section @param {string} [name] @param {Query} [query] */
export function link(section, name = "", query = {}) {
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${queryText(query)}`;
}

/**
 * This place, with some of its query changed. Empty text takes a part out.
 * @param {Query} changes
 */
export function changed(changes) {
  const { section, name, query } = here();
  return link(
    section,
    name,
    Object.fromEntries(Object.entries({ ...query, ...changes }).filter(([, value]) => value !== "")),
  );
}

/** @param {string} to */
export function go(to) {
  location.hash = to;
}
