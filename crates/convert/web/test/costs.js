// The viewer adds up samples by itself, and has to agree with the report.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";
import { report, run } from "./rprof.js";

const agrees = async (tab, flags) => assert.deepEqual(await tab.costs(), report(flags), flags);

inBrowser("the filters of convert are those of the report", async (tab) => {
  for (const flags of ["--no-inline", "--project=/src/libc.so.c", "--symbols f", "--time 2,5"]) {
    await tab.open(`varied ${flags}`);
    await agrees(tab, `varied ${flags}`);
  }
});

inBrowser("the table and the panel have the costs of the report", async (tab) => {
  await tab.open("varied", { link: "#view=table" });
  await agrees(tab, "varied");
  assert.deepEqual((await tab.texts("#table tbody tr")).slice(0, 2), [
    "30.0% 30 ms 30.0% 30 ms memcpy libc.so",
    "23.0% 23 ms 53.0% 53 ms f app",
  ]);
  await tab.page.click("#table td[title=f]");
  const direct = ["35.0% main", "20.0% f", "10.0% work", "8.0% [truncated]"];
  const callees = ["20.0% memcpy", "20.0% f", "10.0% [unknown in libz.so]"];
  assert.deepEqual((await tab.texts("#panel .row")).sort(), [...direct, ...callees].sort());
  await tab.press("d");
  assert.deepEqual(
    (await tab.texts("#panel .row")).sort(),
    [...direct, "10.0% start 2 away", ...callees].sort(),
  );
});

inBrowser("the timeline filters as the report does", async (tab) => {
  await tab.open("varied");
  await tab.drag("#overview", 0.3, 0.7, 30);
  const [, from, to] = /([\d.]+) to ([\d.]+) s/.exec(await tab.text("#chips"));
  await agrees(tab, `varied --time ${from},${to}`);
  await tab.click("#lanes canvas", 0.03, 24);
  await agrees(tab, `varied --time ${from},${to} --tid 101`);
  await tab.open("varied", { link: await tab.link() });
  await agrees(tab, `varied --time ${from},${to} --tid 101`);
  await tab.page.click("#chips button");
  await agrees(tab, "varied --tid 101");
  await tab.page.select("#event", "faults");
  await agrees(tab, "varied --tid 101 --event faults");
});

inBrowser("the axis is the time that was converted", async (tab) => {
  await tab.open("varied --time 2.9,3.1");
  const ticks = (await tab.drawnText("#overview")).filter((text) => /^[\d.]+ s$/.test(text));
  assert.deepEqual([ticks[0], ticks.at(-1)], ["2.9 s", "3.08 s"]);
  await tab.press(..."]".repeat(6));
  assert.equal(await tab.text("#chips"), "3 to 3.02 s");
  await agrees(tab, "varied --time 3,3.02");
  await tab.open("early --time 1.5,2");
  await agrees(tab, "early --time 1.5,2");
});

inBrowser(
  "running is told from waiting, and a wait covers the time that it lasted",
  async (tab) => {
    await tab.open("waits");
    await agrees(tab, "waits");
    assert.match(
      await tab.text("#summary"),
      /^1.00 s of wall-clock: 500 ms running, 500 ms waiting/,
    );
    const row = await tab.colours("#overview", 45);
    const [running, waiting, neither] = [0.35, 0.63, 0.9].map(
      (at) => row[Math.round(at * row.length)],
    );
    assert.equal(new Set([running, waiting, neither]).size, 3);
    await tab.flameAt(0.5, 1);
    assert.ok((await tab.texts("#tooltip p")).includes("500 ms running, 500 ms waiting"));

    await tab.press(..."]".repeat(7));
    assert.equal(await tab.text("#chips"), "1.8 to 2.1 s");
    assert.deepEqual((await tab.costs()).wait, [200e6, 200e6]);
    await tab.press("Escape");
    for (const event of ["running", "waiting"]) {
      await tab.press("e");
      await agrees(tab, `waits --event ${event}`);
    }
  },
);

inBrowser("counted calls follow the filters, with or without samples", async (tab) => {
  for (const [link, total, callers] of [
    ["", "1,230", ["main 1,030×", "other 200×"]],
    ["&time=2,4", "1,200", ["main 1,000×", "other 200×"]],
    ["&threads=101", "30", ["main 30×"]],
  ]) {
    await tab.open("counted", { link: `#view=table${link}` });
    assert.ok((await tab.texts("#table tbody tr")).includes(`${total} cheap app`), link);
    await tab.page.click("#table td[title=cheap]");
    assert.deepEqual(await tab.texts("#panel .row"), callers);
  }
  assert.match(run("rprof report counted --time 2,4"), /1,200/);
});

inBrowser("the widest boxes are the path of the report's tree", async (tab) => {
  assert.match(run("rprof report recursive -g --stdio"), /40.0%.* leaf\n.*30.0%.* other\n/);
  await tab.open("recursive");
  assert.equal(await tab.flameAt(0.1, 3), "leaf Here: 40.0% (40 ms)");
  await tab.press("i");
  assert.equal(await tab.flameAt(0.1, 3), "main Here: 40.0% (40 ms)");
  await tab.press("i", "r");
  assert.equal(await tab.flameAt(0.1, 3), "f Here: 40.0% (40 ms)");
});

inBrowser("a Callgrind file has its own costs, and estimates are marked", async (tab) => {
  run("rprof convert varied --callgrind --event cpu-clock -o graph");
  await tab.open("graph");
  await tab.press(..."]].");
  assert.equal(await tab.text("#chips"), "");
  await agrees(tab, "graph");
  assert.match(await tab.text("#notice"), /estimated/);
  assert.equal((await tab.boxes("#timeline"))[0].height, 0);
  await tab.page.click("#panel .row");
  await tab.press(..."2345");
  assert.deepEqual(await tab.texts("#panel .row"), ["20.0% f'2 1×", "10.0% helper 1×"]);

  await tab.open("cycle", { link: "#view=table" });
  await agrees(tab, "cycle");
  assert.equal((await tab.texts("#table tbody tr"))[0], "50.0% 5 50.0% 5 10 a (cycle 1) ???");
  await tab.page.click("#table td[title=a]");
  assert.deepEqual(await tab.texts("#panel .row"), ["100.0% main 1×", "b 9×", "b 9×"]);
  await tab.press("5");
  for (const part of ["#panel", "#source"]) assert.match(await tab.text(part), /It is in cycle 1/);
  await tab.search("/^a$/");
  assert.equal(await tab.text("#matched"), "50.0%");
  await tab.press("Escape");
  await tab.search("/^[ab]$/");
  assert.equal(await tab.text("#matched"), "~100.0%");
});
