// Keeps one view on the screen, and up to date.
//
// It polls. A browser has six connections to a server for all its tabs, which event streams would use up, and a large
// run makes events faster than a page can read them.

import { Refusal, faultOf } from "./api.js";
import { h, region, render } from "./dom.js";
import { faultBox } from "./parts.js";
import { here } from "./place.js";
import { clock } from "./words.js";

/**
 * `load` gives what to draw, and the milliseconds until it is worth loading again.
 * @typedef {{title: string, draw: () => import("./dom.js").Child, again: number, drawn?: () => void}} Scene
 * @typedef {{load: (query: Record<string, string>) => Promise<Scene>}} View
 */

const RETRY = 2000;

/** @type {{view: View, scene?: Scene, loaded?: string, isBusy?: boolean, isStale?: boolean, timer?: number} | null} */
let shown = null;
let toastTimer = 0;

/** @param {View | null} view */
export function show(view) {
  clearTimeout(shown?.timer);
  shown = view && { view };
  render(region("toast"));
  render(region("trouble"));
  render(region("main"), view && h("p.loading", null, "Loading…"));
  refresh();
}

export function redraw() {
  if (!shown?.scene) return;
  document.title = `${shown.scene.title} · sprag`;
  render(region("main"), shown.scene.draw());
  shown.scene.drawn?.();
}

export function refresh() {
  if (shown?.isBusy) shown.isStale = true;
  else if (shown) void load(shown);
}

/** @param {NonNullable<typeof shown>} mine */
async function load(mine) {
  clearTimeout(mine.timer);
  [mine.isBusy, mine.isStale] = [true, false];
  const [began, place] = [performance.now(), location.hash];
  let again = RETRY;
  try {
    mine.scene = await mine.view.load(here().query);
    [mine.loaded, again] = [new Date().toISOString(), mine.scene.again];
    if (shown !== mine) return;
    render(region("trouble"));
    redraw();
  } catch (thrown) {
    if (shown !== mine) return;
    if (place === location.hash) report(thrown, mine);
  }
  mine.isBusy = false;
  if (mine.isStale) refresh();
  // However slow a load is, the server gets twice that time for its runs.
  else if (!document.hidden) mine.timer = setTimeout(refresh, Math.max(again, 2 * (performance.now() - began)));
}

/**
 * What is on the screen may no longer hold, so it never stays without a word.
 * @param {unknown} thrown
 * @param {NonNullable<typeof shown>} mine
 */
function report(thrown, mine) {
  const status = thrown instanceof Refusal ? thrown.status : 0;
  if (status === 401) {
    dispatchEvent(new Event("unauthorized"));
  } else if (mine.scene && mine.loaded && ![400, 404].includes(status)) {
    render(
      region("trouble"),
      h("p", null, `${faultOf(thrown).message} This is how things stood at ${clock(mine.loaded)}.`),
    );
  } else {
    mine.scene = undefined;
    render(region("main"), h("h1", null, "This cannot be shown"), faultBox(faultOf(thrown)));
  }
}

/**
 * Says what came of a request. A refusal stays for longer.
 * @param {string} text
 * @param {boolean} [isRefusal]
 */
export function say(text, isRefusal) {
  clearTimeout(toastTimer);
  render(region("toast"), h("p", { class: isRefusal && "refusal" }, text));
  toastTimer = setTimeout(() => render(region("toast")), isRefusal ? 15_000 : 4000);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
