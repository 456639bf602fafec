// The flame graph in SVG.

import assert from "node:assert/strict";

import { inBrowser, run } from "./browser.js";

await inBrowser(async (page, open) => {
  run("rprof convert --flamegraph");
  await open("rprof.svg");
  const box = (name) =>
    page.locator("#frames > svg", { hasText: new RegExp(`^${name}\\s`) }).first();
  const percent = async (name) => Math.round(parseFloat(await box(name).getAttribute("width")));

  assert.deepEqual([await percent("main"), await percent("helper")], [73, 10]);
  await box("helper").locator("rect").click();
  assert.deepEqual([await percent("main"), await percent("helper")], [100, 100]);
  assert.ok(await box("ping").isHidden());
  assert.equal(await page.textContent("#details"), "10.00%, 10 ms of cpu-clock in helper");
  await page.keyboard.press("Escape");
  assert.equal(await percent("ping"), 23);

  page.on("dialog", (dialog) => dialog.accept("ng"));
  await page.keyboard.press("/");
  assert.equal(await page.textContent("#search"), "“ng”: 23.0% of the width");
  assert.equal(await page.locator(".match").count(), 5);
});
