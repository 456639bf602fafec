// The page opens as the report does, with the user's own code first.

import assert from "node:assert/strict";

import { inBrowser } from "./browser.js";
import { report, run } from "./rprof.js";

const words = (text) => text.split(/\s+/).filter(Boolean).join(" ");

/** A part of the default report, without its title and headings. */
function section(flags, title) {
  const parts = run(`rprof report --stdio ${flags}`).split("\n\n");
  return parts
    .find((part) => part.startsWith(title))
    .split("\n")
    .slice(2);
}

async function hasLinesOf(tab, flags) {
  const shown = await tab.page.$$eval("#lines .item", (all) => all.map((it) => it.innerText));
  const listed = section(flags, "Your hottest lines").join("\n");
  assert.equal(words(shown.join(" ")), words(listed), flags);
}

inBrowser("the hottest lines are the report's, under any filter", async (tab) => {
  await tab.open("layered", { link: "" });
  await hasLinesOf(tab, "layered");
  assert.match(await tab.text("#lines"), /83% of it in deflate → malloc/);
  await tab.press(".");
  await hasLinesOf(tab, "layered --tid 100");
  await tab.open("layered", { link: "#view=lines&time=1,5" });
  await hasLinesOf(tab, "layered --time 1,5");
  await tab.open("layered --project", { link: "" });
  await hasLinesOf(tab, "layered --project");
});

inBrowser("a hot line has its text, and leads to its place in the source", async (tab) => {
  await tab.open("varied", { link: "" });
  const texts = await tab.texts("#lines code");
  const index = texts.indexOf("if (a < b) line(5);");
  await tab.press(...Array(index + 1).fill("ArrowDown"), "Enter");
  assert.equal(await tab.selected(), "f");
  assert.match(await tab.text("#source .selected"), /line\(5\)/);
});

inBrowser("plumbing is folded until A shows every frame", async (tab) => {
  const functions = async () => (await tab.texts("#table td:has(.swatch)")).sort();
  await tab.open("layered");
  const paths = section("layered", "Hot paths");
  for (const [share, row, name, total] of [
    [0.1, 3, "memcpy", "20.0%"],
    [0.5, 2, "compare", "30.0%"],
    [0.7, 4, "malloc", "25.0%"],
    [0.95, 2, "mark", "6.0%"],
    [0.99, 2, "compare", "2.0%"],
  ]) {
    const box = await tab.flameAt(share, row);
    assert.ok(box.includes(name) && box.includes(`Here: ${total}`), box);
    assert.ok(
      paths.some((line) => line.includes(`${total} `) && line.endsWith(` ${name}`)),
      name,
    );
  }
  assert.ok((await tab.drawnText("#flame canvas")).includes("memcpy"));
  await tab.select("fill");
  assert.match(await tab.text("#notice"), /folded away/);
  assert.match(await tab.text("#panel .tiles"), /^Total25.0%/);

  await tab.press("Escape", "4");
  assert.ok(
    (await tab.texts("#table tbody tr")).includes("25.0% 25 ms 25.0% 25 ms malloc libc.so"),
  );
  await tab.press("a");
  const exact = (await functions()).map((name) => name.replace(/ +\(inlined\)/, ""));
  assert.deepEqual(exact, Object.keys(report("layered")).sort());
  await tab.press("1");
  assert.equal(await tab.flameAt(0.1, 1), "_start Here: 80.0% (80 ms)");
});
