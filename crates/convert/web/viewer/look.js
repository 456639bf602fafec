// How numbers and functions look.

import { data } from "#data";
import { byId, fill, html, ruler } from "#dom";
import { costs, costsOf, derived, matches, state, waiting, waitingOf } from "#state";

/**
 * @import { Branch } from "#branches"
 * @import { Child } from "#dom"
 */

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

/** How often a function was called, if that was counted. @param {number} func */
export function callCount(func) {
  return (
    data.counted.has(func) && `${data.callsMissed ? "≥ " : ""}${grouped(costs().counts[func])}`
  );
}

/** @param {number} cost */
export function amount(cost) {
  return data.events[state.event]?.isTime ? duration(cost) : grouped(cost);
}

/** One of the colours in the style sheet. @param {string} name */
export function themed(name) {
  return getComputedStyle(page).getPropertyValue(`--${name}`);
}

/** The stripes that mark blocked time. */
export const hatching = derived(
  () => [page.className],
  () => {
    const tile = html("canvas", { width: 6, height: 6 });
    const pen = /** @type {CanvasRenderingContext2D} */ (tile.getContext("2d"));
    Object.assign(pen, { strokeStyle: themed("card"), lineWidth: 2, globalAlpha: 0.6 });
    pen.stroke(new Path2D("M-3 3L3-3M-3 9L9-3M3 9L9 3"));
    return /** @type {CanvasPattern} */ (ruler.createPattern(tile, "repeat"));
  },
);

/** The colour of what a search has found. */
export function matchColour() {
  return page.classList.contains("dark") ? "hsl(22 85% 42%)" : "hsl(26 100% 66%)";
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
  if (found?.[func]) return matchColour();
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
  const { short = "all", readable = null } = data.functions[func] ?? {};
  return state.everything ? short : (readable ?? short);
}

/** @param {number} func */
export function libraryName(func) {
  return data.libraries[data.functions[func]?.library ?? -1]?.name ?? "";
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
 * @param {Branch} [here] One path to it.
 * @param {number} [waits] The blocked time on that path, or else on all.
 */
export function describe(func, here, waits = waitingOf(func) ?? 0) {
  const both = (/** @type {number} */ cost) => `${percent(cost)} (${amount(cost)})`;
  const { total, self } = costsOf(func);
  const cost = here?.total ?? total[func];
  const parts = waiting() && `${amount(cost - waits)} running, ${amount(waits)} waiting`;
  if (func < 0) return [html("b", {}, "All samples"), both(costs().whole), parts];
  const about = data.estimated ? ", estimated" : "";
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
    here !== undefined && `Here: ${both(cost)}${here.isRecursive ? ", recursive" : ""}${about}`,
    parts,
    `Everywhere: ${both(total[func])}, itself ${both(self[func])}`,
  ];
}
