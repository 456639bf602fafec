// What the tests in this folder share. `tests/exports/browser.rs` runs each in a directory that
// has a recording, with rprof on PATH.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export function run(line) {
  return execSync(line, { encoding: "utf8" });
}

/** The self and total weight of each function. */
export function report(flags = "") {
  const { rows } = JSON.parse(run(`rprof report --json --percent-limit 0 ${flags}`));
  return Object.fromEntries(
    rows
      .filter((row) => row.total[0] > 0)
      .map((row) => [row.function, [row.self[0], row.total[0]]]),
  );
}

/** Runs the steps, and fails if a page has an error or asks the network for anything. */
export async function inBrowser(steps) {
  const browser = await chromium.launch({
    executablePath: run("command -v chromium").trim(),
    args: QUIET,
  });
  try {
    const page = await browser.newPage({
      viewport: { width: 1400, height: 900 },
      reducedMotion: "reduce",
    });
    const faults = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on(
      "request",
      (request) => /^(file|data):/.test(request.url()) || faults.push(request.url()),
    );
    const open = async (file) => {
      await page.goto(pathToFileURL(file).href);
      if (file.endsWith(".html")) await page.waitForSelector("body[data-ready]");
    };
    await steps(page, open);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

/** The text of each element, with its cells or parts between spaces. */
export function texts(page, selector) {
  return page.locator(selector).evaluateAll((elements) =>
    elements.map((element) =>
      Array.from(element.childNodes, (part) => part.textContent)
        .filter(Boolean)
        .join(" "),
    ),
  );
}

/** The same as `report`, from the numbers behind the viewer. */
export function viewerCosts(page) {
  return page.evaluate(async () => {
    const [{ data }, { costs }] = [await import("#data"), await import("#state")];
    const { self, total } = costs();
    return Object.fromEntries(
      costs()
        .ranked(self)
        .map((func) => [data.functions[func].name, [self[func], total[func]]]),
    );
  });
}
