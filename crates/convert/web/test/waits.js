// One sample stands for a wait from 1.5 s to 2 s.

import assert from "node:assert/strict";

import { inBrowser, report, run, viewerCosts } from "./browser.js";

await inBrowser(async (page, open) => {
  run("rprof convert --html");
  await open("rprof.html");
  assert.deepEqual(await viewerCosts(page), report());
  for (const key of "]".repeat(7)) await page.keyboard.press(key);
  assert.equal(await page.textContent("#chips"), "1.8 to 2.1 s");
  assert.deepEqual((await viewerCosts(page)).wait, [200e6, 200e6]);
});
