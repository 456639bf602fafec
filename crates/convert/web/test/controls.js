// Every view, by mouse and by keyboard.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";

inBrowser("the flame graph and the treemap follow the mouse and the keys", async (tab) => {
  await tab.open("varied");
  assert.equal(await tab.flameAt(0.1, 2), "f Here: 35.0% (35 ms), recursive");
  assert.equal(await tab.flameAt(0.5, 2), "ping Here: 23.0% (23 ms)");
  await tab.click("#flame canvas", 0.5, 56);
  assert.equal(await tab.selected(), "ping");
  assert.equal(await tab.flameAt(0.95, 3), "pong Here: 23.0% (23 ms)");
  await tab.press("Escape", "ArrowLeft", "ArrowDown");
  assert.equal(await tab.selected(), "memcpy");
  await tab.press("f", "i");
  assert.equal(await tab.flameAt(0.9, 1), "helper Here: 10.0% (10 ms)");
  assert.equal(await tab.flameAt(0.1, 2), "main Here: 20.0% (20 ms)");
  await tab.press("Escape", "Escape", "Escape");
  assert.equal(await tab.flameAt(0.1, 1), "memcpy Here: 30.0% (30 ms)");
  await tab.press("i");

  await tab.search("/^p.ng$/ ");
  assert.equal(await tab.text("#matched"), "23.0%");
  assert.deepEqual(await tab.texts("#panel .row"), ["23.0% ping", "23.0% pong"]);
  await tab.press("Escape", "2");
  await tab.click("#treemap canvas", 0.2, 52);
  assert.equal(await tab.selected(), "f");

  // The arrows go on from a function that was selected elsewhere.
  await tab.select("helper");
  await tab.press("ArrowDown");
  assert.equal(await tab.selected(), "memcpy");

  const background = () => tab.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await tab.press("t");
  assert.notEqual(await background(), light);
});

inBrowser("the call graph follows the mouse and the keys", async (tab) => {
  await tab.open("varied", { link: "#view=graph" });
  await tab.select("f");
  const nodes = await tab.texts("#graph .node");
  assert.ok(nodes.includes("f 53.0%, self 23.0%") && nodes.includes("memcpy 20.0%, self 20.0%"));

  const work = `#graph .node:nth-child(${1 + nodes.findIndex((it) => /^work/.test(it))} of .node)`;
  const [before] = await tab.boxes(work);
  await tab.drag(work, 0.2, 0.8, 20);
  assert.ok((await tab.boxes(work))[0].x > before.x + 10);
  assert.equal(await tab.selected(), "f");
  await tab.click(work, 0.5, 20);
  assert.equal(await tab.selected(), "work");
  await tab.back();
  assert.equal(await tab.selected(), "f");

  await tab.select("ping");
  for (let step = 0; step < 2; step++) {
    await tab.press("ArrowDown");
    assert.equal(await tab.selected(), "pong");
  }
});

inBrowser("the source has each line's costs, and leads to each of its calls", async (tab) => {
  await tab.open("varied", { link: "#view=source" });
  await tab.select("f");
  const line = (number) => `${number}     if (a < b) line(${number});`;
  assert.deepEqual(await tab.texts("#source .spent"), [
    `20.0% ${line(4)}`,
    `20.0% ${line(5)}`,
    `23.0% 33.0% ${line(6)}`,
  ]);
  await tab.press("ArrowDown", "ArrowUp", "ArrowUp", "Enter");
  assert.equal(await tab.selected(), "memcpy");
  assert.match(await tab.text("#source"), /not that of source code/);

  await tab.open("wide", { link: "#view=source" });
  await tab.select("dispatch");
  assert.match((await tab.texts("#source .call"))[8], /1992 more…/);
  await tab.press(...Array(10).fill("ArrowDown"), "Enter");
  assert.equal((await tab.texts("#source .call")).length, 2000);
  await tab.press("ArrowDown", "Enter");
  assert.equal(await tab.selected(), "small9");
});

inBrowser("a page has no more source than it shows", async (tab) => {
  const source = () =>
    tab.page.evaluate(async () =>
      (await import("#data")).data.files.flatMap((file) => Object.keys(file.lines)),
    );
  await tab.open("varied");
  assert.equal((await source()).length, 17);
  await tab.open("varied --no-source");
  assert.deepEqual(await source(), []);
});

inBrowser("the keys reach the table, the events and the panel", async (tab) => {
  await tab.open("varied");
  await tab.press("4", "s");
  assert.match((await tab.texts("#table tbody tr"))[0], /73 ms main/);

  await tab.page.focus("#event");
  await tab.press("1");
  await tab.page.select("#event", "faults");
  await tab.press("ArrowDown");
  assert.equal(await tab.selected(), "main");
  await tab.press("e", "e");
  assert.match(await tab.text("#summary"), /^100 ms of cpu-clock/);

  await tab.press("p", "ArrowDown", "Enter");
  assert.equal(await tab.selected(), "ping");
  await tab.press("Enter");
  assert.equal(await tab.selected(), "main");
});
