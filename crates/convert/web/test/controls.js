// Every view, by mouse and by keyboard.

import assert from "node:assert/strict";

import { inBrowser, run, texts } from "./browser.js";

await inBrowser(async (page, open) => {
  const selected = () => page.textContent("#panel h2");
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  /** What the tooltip says of a box in the flame graph. */
  const flameAt = async (share, row) => {
    const { x, y, width } = await page.locator("#flame canvas").boundingBox();
    await page.mouse.move(x + width * share, y + 16 + 20 * row);
    const [name, , here] = await texts(page, "#tooltip p");
    return `${name} ${here}`;
  };
  run("rprof convert --html");
  await open("rprof.html");

  assert.equal(await flameAt(0.1, 2), "f Here: 35.0% (35 ms)");
  assert.equal(await flameAt(0.5, 2), "ping Here: 23.0% (23 ms)");
  await page.mouse.down();
  await page.mouse.up();
  assert.equal(await selected(), "ping");
  assert.equal(await flameAt(0.95, 3), "pong Here: 23.0% (23 ms)");
  await press("Escape", "ArrowLeft", "ArrowDown", "ArrowDown", "ArrowDown");
  assert.equal(await selected(), "memcpy");
  await press("f", "i");
  assert.equal(await flameAt(0.9, 1), "helper Here: 10.0% (10 ms)");
  assert.equal(await flameAt(0.1, 4), "main Here: 20.0% (20 ms)");
  await press("Escape", "Escape", "Escape");
  assert.equal(await flameAt(0.1, 1), "memcpy Here: 30.0% (30 ms)");
  await press("i", "/");

  await page.keyboard.type("/^p.ng$/");
  assert.equal(await page.textContent("#matched"), "23.0%");
  assert.deepEqual(await texts(page, "#panel .row"), ["23.0% ping", "23.0% pong"]);
  await press("Escape", "2");
  await page.click("#treemap canvas", { position: { x: 200, y: 52 } });
  assert.equal(await selected(), "f");

  await press("3");
  const graph = await texts(page, "#graph .node");
  assert.ok(
    graph.includes("f 53.0%, self 23.0%") && graph.includes("memcpy 20.0%, self 20.0%"),
    String(graph),
  );
  await page.click("#graph .node:has-text('work')");
  assert.equal(await selected(), "work");
  await page.goBack();
  await page.waitForSelector("#graph .selected:has-text('53.0%')");

  await press("5");
  const line = (number) => `${number}     if (a < b) line(${number});`;
  assert.deepEqual(await texts(page, "#source .spent"), [
    `20.0% ${line(4)}`,
    `20.0% ${line(5)}`,
    `23.0% 33.0% ${line(6)}`,
  ]);
  await press("ArrowDown", "ArrowUp", "Enter");
  assert.equal(await selected(), "memcpy");
  assert.match(await page.textContent("#source"), /not that of source code/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press("t");
  assert.notEqual(await background(), light);

  // A page is for sharing, so it has no more source than it shows.
  const source = () =>
    page.evaluate(async () =>
      (await import("#data")).data.files.flatMap((file) => Object.keys(file.lines)),
    );
  assert.equal((await source()).length, 17);
  run("rprof convert --html --no-source -o bare.html");
  await open("bare.html");
  assert.deepEqual(await source(), []);
});
