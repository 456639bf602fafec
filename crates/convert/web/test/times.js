// Why a program takes long: latency, blame, waits, timed calls and processes, on real recordings.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";
import { report, reportJson, run } from "./rprof.js";

const textReport = (flags) => run(`rprof report --stdio ${flags}`).replace(/ +/g, " ");

/** The page rounds latency in other places than the report does. */
async function agrees(tab, flags) {
  const [shown, expected] = [await tab.costs(), report(flags)];
  assert.deepEqual(Object.keys(shown).sort(), Object.keys(expected).sort(), flags);
  for (const [name, costs] of Object.entries(expected)) {
    const isNear = (cost, index) => Math.abs(shown[name][index] - cost) <= 1000 + cost / 1000;
    assert.ok(costs.every(isNear), `${flags}: ${name} has ${shown[name]}, and not ${costs}`);
  }
}

inBrowser("latency and blame are events beside running and waiting", async (tab) => {
  await tab.open("locks");
  const events = await tab.texts("#event option");
  assert.deepEqual(events, ["wall-clock", "running", "waiting", "latency", "blame"]);
  await agrees(tab, "locks");
  for (const event of ["latency", "blame"]) {
    await tab.open("locks", { link: `#event=${event}` });
    await agrees(tab, `locks --${event}`);
    await tab.open(`locks --${event}`);
    await agrees(tab, `locks --${event}`);
  }
  await tab.open("locks", { link: "#event=blame&time=0.2,0.5" });
  await agrees(tab, "locks --blame --time 0.2,0.5");
});

inBrowser("the latency of a thread that runs alone has the rows of its CPU time", async (tab) => {
  await tab.open("build", { link: "#event=latency" });
  await agrees(tab, "build --latency");
  const borrowed = await tab.page.evaluate(async () => {
    const [{ tracksOf }, { state }] = [await import("#data"), await import("#state")];
    return tracksOf(state.event).filter(({ scale }) => scale !== null).length;
  });
  assert.ok(borrowed > 0);
});

inBrowser("the table of waits is the report's, and leads to the cause", async (tab) => {
  await tab.open("locks");
  await tab.press("6");
  assert.match(await tab.text("#notice"), /does not follow/);
  const rows = await tab.page.$$eval("#waits tbody tr:not(.muted)", (all) =>
    all.map((row) => row.innerText.split("\n").find(Boolean)),
  );
  const { rows: expected } = reportJson("locks").waits;
  assert.equal(rows.length, expected.length);
  const [total, count, longest, kind] = await tab.texts("#waits tbody tr:first-child td");
  assert.ok(textReport("locks").includes(` ${total} ${count} ${longest} ${kind} victim `));

  const [{ site }] = expected[0].caused_by;
  await tab.page.click("#waits p .link");
  assert.equal(await tab.selected(), site.function);
  assert.equal(await tab.text("#source .selected .muted"), String(site.line));
  assert.match(await tab.text("#summary"), / of blame/);
});

inBrowser("timed calls are the report's, and a slow one can be chosen", async (tab) => {
  await tab.open("requests");
  await tab.press("7");
  const [{ histogram, slowest }] = reportJson("requests").timed_calls;
  const [median, p99, most] = await tab.texts("#calls .tiles b");
  assert.ok(
    textReport("requests").includes(`median ${median}, 99th percentile ${p99}, maximum ${most}`),
  );
  assert.deepEqual(
    await tab.texts("#calls .bucket > :nth-child(2)"),
    histogram.map(({ calls }) => String(calls)),
  );
  await tab.page.click("#calls .timed");
  const [{ start, duration, tid }] = slowest;
  const [time, thread] = await tab.texts("#chips button");
  const [from, to] = time.match(/[\d.]+/g).map(Number);
  const margins = [start / 1e9 - from, to - (start + duration) / 1e9];
  assert.ok(
    margins.every((margin) => margin >= 0 && margin < 0.02),
    time,
  );
  assert.equal(thread, `calls (${tid})`);
  await agrees(tab, `requests --time ${from},${to} --tid ${tid}`);

  await tab.open("requests --slower-than 20", { link: "#view=calls" });
  const rows = (await tab.texts("#calls .contrast")).join("\n ");
  assert.match(rows, / request\n/);
  assert.ok(textReport("requests --slower-than 20").includes(rows), rows);
});

inBrowser("processes have their arguments and their times, and can be chosen", async (tab) => {
  await tab.open("build");
  await tab.press("8");
  const processes = reportJson("build").processes.sort((a, b) => a.start - b.start);
  const names = await tab.texts("#processes button > :first-child");
  assert.equal(names.length, processes.length);
  assert.deepEqual(await tab.boxes("img"), []);
  assert.match(names.at(-1), /^calls +jumps <img src=x>$/);
  assert.ok((await tab.drawnText("#lanes canvas")).some((it) => it.startsWith("calls jumps")));

  const [[axis], bars] = [await tab.boxes("#processes .ends"), await tab.boxes("#processes i")];
  const length = 1e9 * parseFloat(await tab.text("#processes .ends > :last-child"));
  const { pid, start, end } = processes.at(-1);
  assert.ok(Math.abs((bars.at(-1).x - axis.x) / axis.width - start / length) < 0.01);
  assert.ok(Math.abs(bars.at(-1).width / axis.width - (end - start) / length) < 0.01);
  const [figures] = /mean [\d.]+, at most \d+/.exec(await tab.text("#processes .activity"));
  assert.ok(figures.endsWith(` ${reportJson("build").elapsed.by_running_threads.length}`));

  await tab.page.click("#processes button:last-child");
  await agrees(tab, `build --pid ${pid}`);
});
