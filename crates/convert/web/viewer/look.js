// How numbers and functions look.

import { data } from "#data";
import { byId, fill, html } from "#dom";
import { costs, matches, state } from "#state";

/** @import { Child } from "#dom" */

const page = document.documentElement;

/** @param {number} cost */
export function percent(cost) {
  const share = costs().whole > 0 ? (100 * cost) / costs().whole : 0;
  if (share > 0 && share < 0.005) return "<0.01%";
  return `${share.toFixed(share < 1 && share > 0 ? 2 : 1)}%`;
}

/** @param {number} count */
export function grouped(count) {
  return Math.round(count).toLocaleString("en-US");
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  if (nanoseconds >= 999.5e6) return `${(nanoseconds / 1e9).toFixed(2)} s`;
  return `${(nanoseconds / 1e6).toFixed(nanoseconds >= 9.95e6 ? 0 : 1)} ms`;
}

/** The time at which a slot begins, in the seconds that `--time` takes. @param {number} slot */
export function seconds(slot) {
  return String((slot * data.step) / 1e9);
}

/** @param {number} cost */
export function amount(cost) {
  return data.events[state.event]?.isTime ? duration(cost) : grouped(cost);
}

/** One of the colours in the style sheet. @param {string} name */
export function themed(name) {
  return getComputedStyle(page).getPropertyValue(`--${name}`);
}

/**
 * A search leaves its matches their colour.
 * @param {number} func
 * @param {number} [fade] From 0 to 1, towards the background.
 */
export function colour(func, fade = 0) {
  const isDark = page.classList.contains("dark");
  const { hue, shade } = data.functions[func] ?? { hue: null, shade: 4 };
  const found = matches();
  if (found?.[func]) return isDark ? "hsl(22 85% 42%)" : "hsl(26 100% 66%)";
  const strength = found ? 0.3 * (1 - fade) : 1 - fade;
  // Greens look brighter than other hues.
  const vivid = (isDark ? 44 : 74) * (hue !== null && hue > 70 && hue < 200 ? 0.7 : 1);
  const saturation = hue === null || found ? 12 : vivid;
  const lightness = isDark
    ? 12 + (19 + shade * 1.3) * strength
    : 99 - (24 - shade * 1.3) * strength;
  return `hsl(${hue === null || found ? 220 : hue + 2 * shade - 7} ${saturation}% ${lightness}%)`;
}

/** @param {number} func */
export function shortName(func) {
  return data.functions[func]?.short ?? "all";
}

/** @param {number} func */
export function libraryName(func) {
  return data.libraries[data.functions[func]?.library ?? -1] ?? "";
}

/** @param {number} func */
export function swatch(func) {
  return html("span", { className: "swatch", style: `background: ${colour(func)}` });
}

/**
 * A percentage on a bar.
 * @param {"td" | "span"} tag
 * @param {number} cost
 * @param {number} [full] The cost that fills the bar.
 */
export function bar(tag, cost, full = costs().whole) {
  const style = `--share: ${(100 * cost) / full}%`;
  return html(tag, { className: "number bar", style }, cost > 0 && percent(cost));
}

/**
 * @param {MouseEvent} event
 * @param {Child[]} lines None hides it.
 */
export function showTooltip({ clientX, clientY }, lines) {
  const tooltip = fill(
    byId("tooltip"),
    lines.map((line) => line && html("p", {}, line)),
  );
  tooltip.hidden = lines.length === 0;
  tooltip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  tooltip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - width - 8))}px`;
  tooltip.style.top = `${clientY + height + 24 > innerHeight ? clientY - height - 10 : clientY + 18}px`;
}

/** What the report says after a function's name, if anything. @param {number} func */
export function remark(func) {
  const { inlined, jumped, cycle } = data.functions[func];
  if (jumped) return "tail call";
  return inlined ? "inlined" : cycle !== null && `cycle ${cycle}`;
}

/**
 * The lines of a tooltip.
 * @param {number} func
 * @param {number} [here] The cost of one path to it.
 */
export function describe(func, here) {
  const both = (/** @type {number} */ cost) => `${percent(cost)} (${amount(cost)})`;
  if (func < 0) return [html("b", {}, "All samples"), both(costs().whole)];
  const { name } = data.functions[func];
  return [
    html("b", {}, name.length > 400 ? `${name.slice(0, 400)}…` : name),
    html(
      "span",
      { className: "muted" },
      swatch(func),
      libraryName(func),
      remark(func) && ` (${remark(func)})`,
    ),
    here !== undefined && `Here: ${both(here)}`,
    `Everywhere: ${both(costs().total[func])}, itself ${both(costs().self[func])}`,
  ];
}
