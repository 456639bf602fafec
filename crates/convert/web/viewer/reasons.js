// Why something is missing from a view, or does not add up.

import { data, tracksOf } from "#data";
import { shortName } from "#look";
import { isFiltered, state } from "#state";

/** @type {Record<string, string | undefined>} */
const PSEUDO_FRAMES = {
  "[truncated]": "This is no function. It stands for the unknown callers of stacks that were cut.",
  "[unknown]": "This is no function. It stands for samples without a stack.",
  "[outside the project]": "This is no function. It stands for stacks without the project's code.",
};

/** By the kind of library. @type {Record<string, string | undefined>} */
const WITHOUT_LINES = {
  kernel: "The recording has no lines for the kernel's code.",
  jit: "This code was generated at run time, and its runtime gave no lines for it.",
  unreadable: "The file with this code could not be read, so it has no lines.",
  unmapped: "No file was mapped at these addresses, so they have no lines.",
  unsampled: "This is no function. It stands for cost that was counted but not sampled.",
};

/** @param {number} [func] Or else the whole page. */
export function whyNoSamples(func) {
  if (data.tracks.length === 0)
    return "There are no samples: the target did not run for long enough.";
  const subject = func === undefined ? "There are" : `${shortName(func)} has`;
  const where =
    isFiltered() && tracksOf(state.event).length > 0 ? " in the chosen time and threads" : "";
  return `${subject} no samples of ${data.events[state.event].name}${where}.`;
}

/** @param {number} func */
export function whyNoLines(func) {
  const { name, library } = data.functions[func];
  return (
    (library === null ? PSEUDO_FRAMES[name] : WITHOUT_LINES[data.libraries[library].kind]) ??
    "This code has no line information. Build it with -g, or get its debug file."
  );
}

/** @type {(func: number, side: "callers" | "callees") => string} */
export function whyNoRelatives(func, side) {
  if (!data.hasCallers) return "Unknown: the recording was made without call stacks.";
  if (side === "callees") return "None with any cost.";
  const { name, library } = data.functions[func];
  return (library === null && PSEUDO_FRAMES[name]) || "None: its stacks begin here.";
}

/** @param {number} func */
export function whyPartsExceedTotal(func) {
  const { cycle } = data.functions[func];
  return (
    cycle !== null &&
    `It is in cycle ${cycle}, whose functions call each other. Its total is only its self cost and ` +
      "its calls out of the cycle. Calls within the cycle can count a cost more than once, so a " +
      "caller, callee or line can show more."
  );
}
