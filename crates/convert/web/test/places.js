// Links, Back and Esc lead to what was on the screen.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";

inBrowser("the link has all that was chosen, and nothing that was undone", async (tab) => {
  await tab.open("varied");
  await tab.press("4", "s");
  await tab.search("ng");
  assert.equal(await tab.link(), "#view=table&search=ng&sort=Total");
  await tab.press("Backspace", "Backspace");
  assert.equal(await tab.link(), "#view=table&sort=Total");
  await tab.press("Enter", "ArrowDown", "ArrowDown");
  const link = await tab.link();
  await tab.open("varied", { link });
  assert.deepEqual(await tab.texts("#table .selected td[title=f]"), ["f"]);
  assert.equal(await tab.text("#table [aria-sort]"), "Total");

  await tab.open("counted", { link });
  assert.equal(await tab.selected(), "f");
  await tab.open("tangled", { link });
  assert.deepEqual(await tab.texts("#panel h2"), []);
});

inBrowser("a drag, and a run of arrow keys, are each one step for Back", async (tab) => {
  await tab.open("varied");
  await tab.drag("#overview", 0.15, 0.7, 30);
  const link = await tab.link();
  await tab.press("ArrowDown", "ArrowDown");
  await tab.back();
  assert.equal(await tab.link(), link);
  await tab.back();
  assert.equal(await tab.link(), "#view=flame");
});

inBrowser("a deep zoom opens on its box, and leaves no blank window", async (tab) => {
  const shows = async (name) => (await tab.drawnText("#flame canvas")).includes(name);
  await tab.open("deep");
  await tab.select("level299");
  await tab.press("Enter");
  assert.ok((await shows("level299")) && (await shows("level305")));
  const link = await tab.link();
  await tab.back();
  assert.ok(await shows("shallow"));

  await tab.open("deep", { link });
  assert.ok((await shows("level299")) && (await shows("level305")));
  await tab.press("Escape");
  assert.ok(await shows("shallow"));
});

inBrowser("the table and the panel scroll to what is new", async (tab) => {
  await tab.open("wide", { link: "#view=table" });
  await tab.select("small1500");
  const [scrolled] = await tab.texts("#table .selected td:has(.swatch)");
  assert.equal(scrolled, "small1500");
  await tab.select("big");
  while ((await tab.texts("#panel h2"))[0] !== "small1500") await tab.back();
  assert.deepEqual(await tab.texts("#table .selected td:has(.swatch)"), ["small1500"]);
  await tab.search("inner");
  assert.equal(await tab.scrollTop("#table"), 0);

  await tab.page.$eval("#panel .row:last-child", (more) => more.click());
  await tab.page.$eval("#panel", (panel) => (panel.scrollTop = 2000));
  assert.ok((await tab.scrollTop("#panel")) > 0);
  await tab.page.setViewport({ width: 1400, height: 300 });
  await tab.page.$eval("#panel .row:nth-child(90)", (row) => row.click());
  assert.equal(await tab.scrollTop("#panel"), 0);
});

inBrowser("the source names its function and file, however far it is scrolled", async (tab) => {
  await tab.open("tangled", { link: "#view=source" });
  assert.equal(await tab.text("#source h3"), "longapp.c/src/");
  assert.ok((await tab.scrollTop("#source")) > 500);
  const [source, heading] = await tab.boxes("#source, #source h3");
  assert.ok(Math.abs(heading.top - source.top) < 2);
});
