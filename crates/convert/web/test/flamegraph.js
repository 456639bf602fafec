// The flame graph in SVG.

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";

import { inBrowser } from "./browser.js";
import { exported } from "./rprof.js";

/** Answers the question that `/` asks, or cancels it with null. */
async function search(tab, answer) {
  await tab.page.evaluate((answer) => void (window.prompt = () => answer), answer);
  await tab.press("/");
  return tab.text("#search");
}

/** The boxes of a function, in percent of the width and in pixels. */
function boxesOf(tab, name) {
  return tab.page.$$eval(
    "#frames > *",
    (all, name) =>
      all
        .filter((box) => box.firstChild.textContent.startsWith(`${name}\n`))
        .map((box) => ({
          percent: Math.round((100 * box.getAttribute("width")) / (0.98 * innerWidth)),
          ...(box.querySelector("rect") ?? box).getBoundingClientRect().toJSON(),
        })),
    name,
  );
}

inBrowser("the SVG zooms and searches", async (tab) => {
  const file = exported("convert --flamegraph varied");
  assert.match(readFileSync(file, "utf8"), /<svg x="0.00%" y="0" width="73.00%".*>main<\/text>/);
  await tab.load(file);
  const percents = (...names) =>
    Promise.all(names.map(async (name) => (await boxesOf(tab, name))[0]?.percent));

  assert.deepEqual(await percents("main", "helper"), [73, 10]);
  const [{ x, y }] = await boxesOf(tab, "helper");
  await tab.page.mouse.move(x + 9, y + 9);
  assert.equal(await tab.text("#details"), "10.00%, 10 ms of cpu-clock in helper");
  await tab.page.mouse.click(x + 9, y + 9);
  assert.deepEqual(await percents("main", "helper", "ping"), [100, 100, undefined]);
  await tab.press("Escape");
  assert.deepEqual(await percents("ping"), [23]);

  assert.equal(await search(tab, "ng "), "“ng”: 23.0% of the total");
  assert.equal((await tab.boxes(".match")).length, 5);
  assert.equal(await search(tab, null), "“ng”: 23.0% of the total");
  assert.equal(await search(tab, "/^(f|helper)$/"), "“/^(f|helper)$/”: 63.0% of the total");

  await tab.load(exported("convert --flamegraph recursive"));
  assert.deepEqual(await percents("leaf"), [40]);
});

inBrowser("a search of an SVG counts the boxes that are too thin to draw", async (tab) => {
  for (const command of ["convert --flamegraph wide", "diff wide wide --flamegraph"]) {
    await tab.load(exported(command));
    assert.deepEqual(await boxesOf(tab, "malloc"), []);
    assert.equal(await search(tab, "malloc"), "“malloc”: 10.0% of the total");
    assert.notDeepEqual(await boxesOf(tab, "malloc"), []);
  }
  for (const command of ["convert --flamegraph huge", "diff huge huge --flamegraph"]) {
    await tab.load(exported(command));
    assert.equal(await search(tab, "malloc"), "“malloc”: 10.0% of the total");
    assert.equal(
      await search(tab, "/malloc|small/"),
      "“/malloc|small/”: 10.0% to 20.0% of the total",
    );
  }
  // That is 6,000 boxes.
  assert.ok(statSync(exported("convert --flamegraph wide --node-thres 0")).size < 100_000);
});

inBrowser("the heading of an SVG stays in view, and in one piece", async (tab) => {
  await tab.load(exported("convert --flamegraph deep"));
  await tab.page.evaluate(() => scrollTo(0, 2000));
  await tab.page.waitForFunction(
    () => scrollY > 0 && document.querySelector("#details").getBoundingClientRect().top > 0,
  );

  await tab.load(exported("convert --flamegraph names"), { width: 800 });
  await search(tab, "company::product::detail::Engine<std::map");
  const [title, result] = await tab.boxes("#title, #search");
  assert.ok(title.width > 100 && title.right < result.left);
});
