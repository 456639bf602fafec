// What is on the page can be read, and what is not has a reason.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";

const BLANK = "0,0,0,0";

function assertApart(boxes) {
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  boxes.forEach((a, index) => assert.ok(!boxes.slice(0, index).some((b) => overlap(a, b))));
}

inBrowser("names, threads and filters can be told apart at any width", async (tab) => {
  for (const width of [800, 1024, 1280]) {
    await tab.open("names", { width, link: "#view=flame&threads=1&time=0,1.999" });
    assert.ok((await tab.drawnText("#lanes canvas")).includes("pool 2"));
    await tab.click("#flame canvas", 0.1, 36);
    await tab.press("r");
    assert.equal((await tab.boxes("#chips button")).length, 3);
    await tab.click("#flame canvas", 0.1, 36);
    const isCut = (all) => all.some((chip) => chip.scrollWidth > chip.clientWidth);
    assert.ok(!(await tab.page.$$eval("#chips button", isCut)));
    assertApart(await tab.boxes("nav button"));

    await tab.press("Escape", "Escape", "Escape", "4");
    const names = (await tab.texts("#table td:has(.swatch)")).slice(1);
    assert.match(names.join("\n"), /::parse\n.*::plan\n.*::execute\n.*0x12ab30$/);
    assert.ok(!(await tab.page.$$eval("#table td:has(.swatch)", isCut)));
  }
  await tab.search("a search that is longer than its box");
  assertApart(await tab.boxes("#search, #matched"));

  await tab.open("names", { link: "#view=flame&threads=2&time=2,3.5" });
  await tab.page.setViewport({ width: 400, height: 800 });
  await tab.drawnAt(400);
  assert.ok((await tab.drawnText("#flame canvas")).includes("0x12ab30"));

  await tab.open("cycle", { width: 1024, link: "#view=table" });
  assert.ok((await tab.boxes("#table td[title=a]"))[0].width >= 300);
});

inBrowser("boxes that are thinner than a pixel still fill their row", async (tab) => {
  await tab.open("wide", { link: "#view=flame&upward=true" });
  for (const row of [1, 2]) {
    const colours = (await tab.colours("#flame canvas", 16 + 20 * row)).slice(-100, -10);
    assert.ok(!colours.includes(BLANK));
  }
  assert.match(await tab.flameAt(0.97, 1), /^inner\d+ /);
});

inBrowser("a search shows its matches however small they are", async (tab) => {
  await tab.open("wide", { link: "#view=treemap" });
  assert.ok(!(await tab.drawnText("#treemap canvas")).join().includes("passes"));
  await tab.search("passes");
  assert.ok((await tab.drawnText("#treemap canvas")).join().includes("passes"));

  await tab.press("Escape");
  await tab.search("inner1234");
  const [{ height }] = await tab.boxes("#treemap canvas");
  const isOrange = (colour) => colour === "255,157,82,255";
  const rows = Array.from({ length: 16 }, (_, up) => Math.round(height) - 6 - up);
  const found = await Promise.all(rows.map((down) => tab.colours("#treemap canvas", down)));
  assert.ok(found.flat().some(isOrange));

  await tab.press("Enter", "1");
  assert.ok((await tab.colours("#flame canvas", 16 + 20 * 5)).some(isOrange));

  await tab.press("3");
  assert.ok((await tab.texts("#graph .node")).some((text) => text.startsWith("inner1234")));
});

inBrowser("the labels of the call graph cover nothing", async (tab) => {
  await tab.open("tangled", { link: "#view=graph" });
  const labels = await tab.boxes("#graph .label rect");
  assert.ok(labels.length > 5);
  assertApart([...labels, ...(await tab.boxes("#graph .node rect"))]);
});

inBrowser("what is missing has a reason", async (tab) => {
  await tab.open("empty");
  await tab.press(..."2345e]", "ArrowDown", "Enter", "1", "ArrowDown");
  assert.match(await tab.text("#notice"), /did not run for long enough/);

  await tab.open("flat");
  assert.match(await tab.text("#summary"), /^3,000,000 faults/);
  await tab.page.click("#panel .row");
  assert.match(await tab.text("#panel"), /made without call stacks/);
  await tab.press("e");
  assert.equal(await tab.text("#notice"), "There are no samples of cycles.");

  await tab.open("varied", { link: "#view=source" });
  await tab.select("\\[truncated\\]");
  assert.match(await tab.text("#source"), /stacks that were cut/);
  await tab.select("ping");
  await tab.press("e");
  assert.match(await tab.text("#source"), /ping has no samples of faults/);
});
