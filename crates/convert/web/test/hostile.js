// Names that look like markup are shown as they are, and make no element.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";
import { exported, report } from "./rprof.js";

inBrowser("hostile names stay text", async (tab) => {
  const names = Object.keys(report("hostile")).sort();
  await tab.open("hostile", { link: "#view=table" });
  const titles = await tab.page.$$eval("#table td:has(.swatch)", (all) =>
    all.map((it) => it.title),
  );
  assert.deepEqual(titles.sort(), names);
  for (let row = 0; row < names.length; row++) {
    await tab.press("4", "ArrowDown", ..."01235");
    const shown = await tab.page.$$eval(
      "#panel :is(h2, .signature)",
      (all) => all.at(-1).textContent,
    );
    assert.ok(names.includes(shown));
    assert.deepEqual(await tab.boxes("img"), []);
  }
  assert.match(await tab.page.title(), /<\/script><\/title>/);

  for (const command of ["convert hostile", "diff hostile hostile"]) {
    await tab.load(exported(`${command} --flamegraph`));
    const shown = (await tab.texts("#frames title")).map((title) => title.split("\n")[0]);
    assert.deepEqual(shown.sort(), names);
    assert.deepEqual(await tab.boxes("img, parsererror"), []);
  }
});
