// Plays one scenario. Whatever it does, the page may throw nothing, break no policy and ask no other server.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import * as scenarios from "./scenarios.js";

const [name, url, packages, executablePath] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const browser = await require("playwright-core").chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, timezoneId: "Asia/Tokyo" });
page.setDefaultTimeout(60_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("dialog", (dialog) => faults.push(`a script said ${dialog.message()}`));
// A refusal by the API is logged too, and a scenario may try the policy itself.
const isExpected = (text) => /^Failed to load|TrustedHTML/.test(text);
page.on("console", (it) => it.type() !== "error" || isExpected(it.text()) || faults.push(it.text()));
page.on("request", (it) => it.url().startsWith(url) || it.url().startsWith("data:") || faults.push(it.url()));

const open = (place) => page.goto(`${url}#/${place}`);
const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const see = (text, within = page) => within.getByText(text).first().waitFor();
const status = (word) => page.getByRole("status", { name: "Status" }).getByText(word).waitFor();

/** What axe finds wrong with the view, in both themes and at the width of a phone. */
async function audit() {
  await page.evaluate(require("axe-core").source);
  for (const [colorScheme, width] of [
    ["dark", 360],
    ["light", 1280],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 900 });
    const found = await page.evaluate(async () => {
      const { violations } = await globalThis.axe.run({ runOnly: ["wcag2a", "wcag2aa", "wcag21aa"], preload: false });
      const overflow = document.documentElement.scrollWidth > innerWidth ? ["it is wider than the screen"] : [];
      return [...overflow, ...violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`))];
    });
    assert.deepEqual(found, [], `${page.url()} in ${colorScheme}`);
  }
}

try {
  await scenarios[name]({ page, url, open, press, see, status, audit });
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, page.url(), await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
