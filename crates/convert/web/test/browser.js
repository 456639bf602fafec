// Starts the browser, with one tab that the tests use in turn.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import puppeteer from "puppeteer-core";

import { run } from "./rprof.js";
import { Tab } from "./tab.js";

const OPTIONS = {
  chromium: {
    browser: "chrome",
    args: [
      "--no-sandbox",
      "--disable-gpu",
      "--disable-quic",
      "--disable-component-update",
      "--force-prefers-reduced-motion",
    ],
  },
  "firefox-esr": {
    browser: "firefox",
    extraPrefsFirefox: { "ui.prefersReducedMotion": 1, "general.smoothScroll": false },
  },
};
const PATIENCE_MILLISECONDS = 120_000;

const name = process.argv[2];
const browser = await puppeteer.launch({
  ...OPTIONS[name],
  executablePath: run(`command -v ${name}`).trim(),
  timeout: PATIENCE_MILLISECONDS,
});
after(() => browser.close());

const page = await browser.newPage();
const tab = new Tab(page);
const faults = [];
page.setDefaultTimeout(PATIENCE_MILLISECONDS);
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (request) => /^https?:/.test(request.url()) && faults.push(request.url()));

/** It fails too if a page has an error, or asks the network for anything. */
export function inBrowser(title, steps) {
  test(title, () => steps(tab).finally(() => assert.deepEqual(faults.splice(0), [])));
}
