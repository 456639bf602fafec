// Names that look like markup are shown as they are, and make no element.

import assert from "node:assert/strict";

import { inBrowser, report, run, texts } from "./browser.js";

await inBrowser(async (page, open) => {
  const names = Object.keys(report()).sort();
  run(
    "rprof convert --html && rprof convert --flamegraph && rprof diff rprof.data rprof.data --flamegraph",
  );

  await open("rprof.html");
  await page.keyboard.press("4");
  assert.deepEqual((await texts(page, "#table td[title]")).sort(), names);
  for (let row = 0; row < names.length; row++) {
    for (const key of ["4", "ArrowDown", "1", "2", "3", "5"]) await page.keyboard.press(key);
    assert.ok(
      names.includes((await page.locator("#panel :is(h2, .signature)").allTextContents()).at(-1)),
    );
    assert.equal(await page.locator("img").count(), 0);
  }
  assert.match(await page.title(), /<\/script><\/title>/);

  for (const picture of ["rprof.svg", "rprof.diff.svg"]) {
    await open(picture);
    const shown = (await texts(page, "#frames title")).map((title) => title.split("\n")[0]);
    assert.deepEqual(
      shown.sort(),
      names.map((name) => name.replace("\uffff", "\ufffd")),
    );
    assert.equal(await page.locator("img, parsererror").count(), 0);
  }
});
