// What the user has chosen, and what follows from it. The address holds it, so Back works and a
// link shows the same picture.

import { Branch } from "#branches";
import { Costs } from "#costs";
import { data, tracksOf, trees } from "#data";
import { fromLink, toLink } from "#link";
import { stacksWith } from "#nodes";
import { asPattern } from "#pattern";

/** @import { Tree } from "#trees" */

export const INITIAL = {
  view: data.folds.hasProject ? "lines" : "flame",
  event: Math.max(
    0,
    data.events.findIndex((_, event) => tracksOf(event).length > 0),
  ),
  /** None stands for all. @type {number[]} */
  threads: [],
  /** The first slot and the one after the last, or nothing. @type {number[]} */
  time: [],
  /** Whether every frame is shown, under its exact name. */
  everything: false,
  selected: -1,
  /** The line of the selected function at which its source opens, or 0 for its hottest. */
  line: 0,
  /** The function whose calls are the root of the trees. */
  focus: -1,
  upward: false,
  /** Whether each direct call of a function to itself has a box. */
  unfolded: false,
  /** The path that fills the width. @type {number[]} */
  zoom: [],
  indirect: false,
  search: "",
  /** The title of a column of the table. */
  sort: "Self",
};

/** @typedef {typeof INITIAL} State */

/** Browsers refuse to change the address as often as a key repeats. */
const ADDRESS_MILLISECONDS = 100;

export let state = fromLink(location.hash.slice(1), INITIAL);

/** Of the last change. @type {unknown} */
let lastGesture;
/** The timer that will bring the address up to date. @type {number | undefined} */
let lateAddress;

/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/**
 * @param {Partial<State>} changes
 * @param {unknown} [gesture] Changes in a row with the same one are a single step for Back.
 */
export function update(changes, gesture) {
  const goesOn = gesture !== undefined && gesture === lastGesture;
  if (!goesOn && lateAddress) setAddress("replaceState");
  show({ ...state, ...("selected" in changes && { line: 0 }), ...changes });
  if (goesOn) lateAddress ??= setTimeout(setAddress, ADDRESS_MILLISECONDS, "replaceState");
  else lastGesture = setAddress("pushState") ? gesture : undefined;
}

/** @param {State} next */
function show(next) {
  state = next;
  listeners.forEach((listener) => listener());
}

/** Returns whether it changed. @param {"pushState" | "replaceState"} method */
function setAddress(method) {
  clearTimeout(lateAddress);
  lateAddress = undefined;
  const link = toLink(state, INITIAL);
  const differs = link !== location.hash.slice(1);
  if (differs) history[method](null, "", `#${link}`);
  return differs;
}

addEventListener("popstate", () => {
  clearTimeout(lateAddress);
  lateAddress = lastGesture = undefined;
  show(fromLink(location.hash.slice(1), INITIAL));
});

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

const columns = () => data.events[state.event]?.columns ?? [];

/** They are kept, since a filter is so often undone. */
const unfiltered = derived(
  () => [state.event],
  () => Costs.of(columns(), INITIAL),
);

export const isFiltered = () => state.time.length + state.threads.length > 0;

/** With every frame. */
export const unfoldedCosts = derived(
  () => [state.event, String(state.threads), String(state.time)],
  () => (isFiltered() ? Costs.of(columns(), state) : unfiltered()),
);

/** The blocked time among those costs, if they are of running time too. */
const unfoldedWaiting = derived(
  () => [unfoldedCosts()],
  () => {
    const { columns = [], waiting = null } = data.events[state.event] ?? {};
    return waiting !== null && columns.length > 1 ? Costs.of([waiting], state) : null;
  },
);

const functionsTree = () => (state.everything ? trees.all : trees.functions);

/** The tree that tells of a function, even if tables leave it out. @param {number} func */
function treeWith(func) {
  const hasIt = (/** @type {Tree} */ tree) => unfoldedCosts().on(tree).total[func] > 0;
  return (func >= 0 && [functionsTree(), trees.all, trees.paths].find(hasIt)) || functionsTree();
}

/** The fold of plumbing keeps only some calls of a system function, and a focus needs them all. */
function pathsTree() {
  if (data.functions[state.focus]?.system) return treeWith(state.focus);
  return state.everything ? trees.all : trees.paths;
}

export const costs = () => unfoldedCosts().on(functionsTree());
export const costsOf = (/** @type {number} */ func) => unfoldedCosts().on(treeWith(func));
export const pathCosts = () => unfoldedCosts().on(pathsTree());

export const waiting = () => unfoldedWaiting()?.on(functionsTree()) ?? null;
export const waitingOf = (/** @type {number} */ func) =>
  unfoldedWaiting()?.on(treeWith(func)).total[func];
export const pathWaiting = () => unfoldedWaiting()?.on(pathsTree()) ?? null;

/**
 * The call tree of some costs, in the chosen form.
 * @template {Costs | null} T
 * @param {() => T} source
 */
export function treeOf(source) {
  return derived(
    () => [source(), state.upward, state.unfolded, state.focus],
    () => {
      const [costs, { upward, unfolded, focus }] = [source(), state];
      const tree = costs && Branch.root({ costs, upward, unfolded }, focus);
      return /** @type {T extends null ? null : Branch} */ (tree);
    },
  );
}

export const root = treeOf(pathCosts);

/** Whether each function matches the search, if there is one. */
export const matches = derived(
  () => [state.search.trim()],
  () => {
    const pattern = asPattern(state.search);
    return (
      pattern &&
      data.functions.map(({ name, short, readable }) =>
        [name, short, readable].some((it) => it !== null && pattern.test(it)),
      )
    );
  },
);

/** The stacks that have a match, or else the selected function. */
export const marked = derived(
  () => [matches() ?? state.selected],
  () => {
    const [found, { selected }] = [matches(), state];
    if (found)
      return stacksWith(
        trees.all,
        [...found.keys()].filter((func) => found[func]),
      );
    return selected < 0 ? null : stacksWith(trees.all, [selected]);
  },
);
