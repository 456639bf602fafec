// What the user has chosen, and what follows from it. The address holds it, so Back works and a
// link shows the same picture.

import { Branch } from "#branches";
import { Costs, stacksWith } from "#costs";
import { data } from "#data";

export const INITIAL = {
  view: "flame",
  event: 0,
  /** None stands for all. @type {number[]} */
  threads: [],
  /** The first slot and the one after the last, or nothing. @type {number[]} */
  time: [],
  selected: -1,
  /** The function whose calls are the root of the trees. */
  focus: -1,
  upward: false,
  /** The path that fills the width. @type {number[]} */
  zoom: [],
  indirect: false,
  search: "",
};

/** @typedef {typeof INITIAL} State */

export let state = fromAddress();

/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/**
 * @param {Partial<State>} changes
 * @param {"step" | "passing"} [kind] A passing change is no step for Back to retrace.
 */
export function update(changes, kind = "step") {
  state = { ...state, ...changes };
  listeners.forEach((listener) => listener());
  if (kind === "step" && location.hash.slice(1) !== toAddress())
    history.pushState(null, "", `#${toAddress()}`);
}

addEventListener("popstate", () => update(fromAddress(), "passing"));

function toAddress() {
  const fields = Object.entries(state).map(([key, value]) => [key, String(value)]);
  const chosen = fields.filter(
    ([key, value]) => value !== String(INITIAL[/** @type {keyof State} */ (key)]),
  );
  return String(new URLSearchParams(chosen)).replaceAll("%2C", ",");
}

/** The address may be that of an earlier page of the same name. @returns {State} */
function fromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  /** @type {(key: keyof State, limit: number) => number[]} */
  const indices = (key, limit) =>
    (fields.get(key)?.match(/\d+/g) ?? []).map(Number).filter((it) => it < limit);
  const time = data.estimated ? [] : indices("time", data.slots + 1);
  return {
    view: fields.get("view") ?? INITIAL.view,
    event: indices("event", data.events.length)[0] ?? 0,
    threads: data.estimated ? [] : indices("threads", data.threads.length),
    time: time[0] < time[1] ? time.slice(0, 2) : [],
    selected: indices("selected", data.functions.length)[0] ?? -1,
    focus: indices("focus", data.functions.length)[0] ?? -1,
    upward: fields.has("upward"),
    zoom: indices("zoom", data.functions.length),
    indirect: fields.has("indirect"),
    search: fields.get("search") ?? "",
  };
}

/**
 * Computes a value again only when what it depends on has changed.
 * @template T
 * @param {() => unknown[]} inputs
 * @param {() => T} compute
 * @returns {() => T}
 */
export function derived(inputs, compute) {
  /** @type {{ inputs: unknown[], value: T } | undefined} */
  let last;
  return () => {
    const now = inputs();
    if (!last?.inputs.every((input, index) => input === now[index]))
      last = { inputs: now, value: compute() };
    return last.value;
  };
}

export const costs = derived(
  () => [state.event, String(state.threads), String(state.time)],
  () => Costs.of(state),
);

export const root = derived(
  () => [costs(), state.upward, state.focus],
  () => Branch.root(costs(), state.upward, state.focus),
);

/** Whether each function matches the search, if there is one. */
export const matches = derived(
  () => [state.search],
  () => {
    if (state.search === "") return null;
    const pattern = asPattern(state.search);
    return data.functions.map(({ name, short }) => pattern.test(name) || pattern.test(short));
  },
);

/** The nodes whose stacks have a match, or else the selected function. */
export const marked = derived(
  () => [matches() ?? state.selected],
  () => {
    const [found, { selected }] = [matches(), state];
    if (found) return stacksWith((func) => found[func]);
    return selected < 0 ? null : stacksWith((func) => func === selected);
  },
);

/** @param {string} search */
function asPattern(search) {
  const literal = search.replace(/[^\w\s]/g, "\\$&");
  try {
    return new RegExp(/^\/(.+)\/$/.exec(search)?.[1] ?? literal, "i");
  } catch {
    return new RegExp(literal, "i");
  }
}
