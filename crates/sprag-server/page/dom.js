// Describes elements, and makes the document match. Text only ever becomes a text node or an attribute's value.

import { upright } from "./words.js";

/**
 * @typedef {Record<string, unknown>} Props
 * @typedef {{tag: string, key?: unknown, props: Props, children: Child[], make?: () => Element}} Plan
 * @typedef {Plan | Element | string | number | boolean | null | undefined} Leaf
 * @typedef {Leaf | Leaves} Child
 * @typedef {{[at: number]: Child, length: number, flat: unknown}} Leaves
 */

const SVG = "http://www.w3.org/2000/svg";
/** @type {WeakMap<Node, Plan>} */
const plans = new WeakMap();

/**
 * An element, named as `tag.class.class`. Among siblings, one with the same `key` stays the same element.
 * @param {string} name @param {Props | null} [props] @param {Child[]} children @returns {Plan}
 */
export function h(name, props, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const { key, ...rest } = props ?? {};
  return { tag, key, props: { ...rest, class: [...classes, rest.class].filter(Boolean).join(" ") || null }, children };
}

/**
 * An element with a life of its own, such as a form. It is made once for its key and then left alone.
 * @param {string} key @param {() => Element} make @returns {Plan}
 */
export function kept(key, make) {
  return { tag: "", key, props: {}, children: [], make };
}

/** @param {Plan} plan @returns {HTMLElement} */
export function build(plan) {
  const element = document.createElement(plan.tag);
  update(element, plan);
  return element;
}

/**
 * Changes only what differs, so that focus, selection and scrolling stay.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, ...children) {
  const leaves = /** @type {Leaf[]} */ (/** @type {unknown[]} */ (children).flat(10));
  const wanted = leaves.filter(
    (leaf) => leaf !== null && leaf !== undefined && typeof leaf !== "boolean" && leaf !== "",
  );
  /** @type {Map<unknown, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const plan = plans.get(node);
    const identity = plan ? identify(plan) : node.nodeName;
    spare
      .set(identity, spare.get(identity) ?? [])
      .get(identity)
      ?.push(node);
  }
  const nodes = wanted.map((leaf) => {
    if (leaf instanceof Element) return leaf;
    if (typeof leaf === "object" && leaf) return realise(leaf, spare.get(identify(leaf))?.pop(), parent);
    const text = spare.get("#text")?.pop() ?? new Text();
    const words = upright(String(leaf));
    if (text.nodeValue !== words) text.nodeValue = words;
    return text;
  });
  const staying = new Set(nodes);
  [...parent.childNodes].filter((node) => !staying.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Plan} plan */
function identify(plan) {
  return `${plan.tag} ${String(plan.key ?? String(plan.props.class).split(" ")[0])}`;
}

/** @param {Plan} plan @param {ChildNode | undefined} old @param {Element} parent @returns {ChildNode} */
function realise(plan, old, parent) {
  if (plan.make) {
    const element = old ?? plan.make();
    plans.set(element, plan);
    return element;
  }
  const isSvg = plan.tag === "svg" || parent.namespaceURI === SVG;
  const element = old ?? (isSvg ? document.createElementNS(SVG, plan.tag) : document.createElement(plan.tag));
  update(/** @type {HTMLElement} */ (element), plan);
  return element;
}

/** @param {HTMLElement} element @param {Plan} plan */
function update(element, plan) {
  const old = plans.get(element)?.props ?? {};
  plans.set(element, plan);
  render(element, ...plan.children);
  for (const name of new Set([...Object.keys(old), ...Object.keys(plan.props)])) {
    const value = plan.props[name];
    if (value === old[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (name === "value" && plan.tag !== "option") Reflect.set(element, name, value ?? "");
    else if (name === "style")
      Object.entries(value ?? {}).forEach(([it, to]) => element.style.setProperty(it, String(to)));
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * The value of the control that an event came from.
 * @param {Event} event
 */
export function valueOf(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}

/**
 * One of the fixed parts of the document.
 * @param {string} id
 */
export function region(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
