// The viewer adds up samples by itself, and has to agree with the report.

import assert from "node:assert/strict";

import { inBrowser, report, run, texts, viewerCosts } from "./browser.js";

await inBrowser(async (page, open) => {
  const agrees = async (flags) => assert.deepEqual(await viewerCosts(page), report(flags), flags);
  for (const flags of ["--no-inline", "--project=/src/app.c", "--symbols f", ""]) {
    run(`rprof convert --html ${flags}`);
    await open("rprof.html");
    await agrees(flags);
  }

  await page.keyboard.press("4");
  assert.deepEqual((await texts(page, "#table tbody tr")).slice(0, 2), [
    "30.0% 30 ms 30.0% 30 ms memcpy libc.so",
    "23.0% 23 ms 53.0% 53 ms f app",
  ]);
  await page.click("#table td[title=f]");
  const direct = ["35.0% main", "20.0% f", "10.0% work", "8.0% [truncated]"];
  const callees = ["20.0% memcpy", "20.0% f", "10.0% [unknown in libz.so]"];
  assert.deepEqual((await texts(page, "#panel .row")).sort(), [...direct, ...callees].sort());
  await page.keyboard.press("a");
  assert.deepEqual(
    (await texts(page, "#panel .row")).sort(),
    [...direct, "10.0% start 2 away", ...callees].sort(),
  );

  const { x, y, width } = await page.locator("#overview").boundingBox();
  await page.mouse.move(x + width * 0.3, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.7, y + 30, { steps: 3 });
  await page.mouse.up();
  const [, from, to] = /([\d.]+) to ([\d.]+) s/.exec(await page.textContent("#chips"));
  await agrees(`--time ${from},${to}`);
  await page.click("#lanes canvas", { position: { x: 40, y: 24 } });
  await agrees(`--time ${from},${to} --tid 101`);
  await page.reload();
  await page.waitForSelector("body[data-ready]");
  await agrees(`--time ${from},${to} --tid 101`);
  await page.click("#chips button");
  await agrees("--tid 101");
  await page.selectOption("#event", "faults");
  await agrees("--tid 101 --event faults");

  run(
    "rprof convert --callgrind --event cpu-clock -o graph && rprof convert --html graph -o graph.html",
  );
  await open("graph.html");
  for (const key of "]].") await page.keyboard.press(key);
  assert.equal(await page.textContent("#chips"), "");
  await agrees("graph");
  assert.match(await page.textContent("#notice"), /estimated/);
  assert.ok(await page.isHidden("#timeline"));
  await page.click("#panel .row");
  for (const key of "2345") await page.keyboard.press(key);
  assert.deepEqual(await texts(page, "#panel .row"), ["20.0% f'2 1×", "10.0% helper 1×"]);

  run("rprof convert --html cycle -o cycle.html");
  await open("cycle.html");
  await agrees("cycle");
  await page.keyboard.press("4");
  assert.equal((await texts(page, "#table tbody tr"))[0], "50.0% 5 50.0% 5 10 a (cycle 1) ???");
  await page.click("#table td[title=a]");
  assert.deepEqual(await texts(page, "#panel .row"), ["100.0% main 1×", "b 9×", "b 9×"]);
});
