// The keys that mean the same in every view, and which keys belong to a control instead.

import { data } from "#data";
import { byId } from "#dom";
import * as panel from "#panel";
import { INITIAL, state, update } from "#state";
import * as timeline from "#timeline";

/** @import { State } from "#state" */

const search = /** @type {HTMLInputElement} */ (byId("search"));

/** Undoes one thing, the most passing first. */
function undo() {
  /** @type {(keyof State)[][]} */
  const steps = [["zoom"], ["search"], ["selected"], ["focus"], ["time", "threads"]];
  const keys = steps.find((keys) =>
    keys.some((key) => String(state[key]) !== String(INITIAL[key])),
  );
  update(Object.fromEntries((keys ?? []).map((key) => [key, INITIAL[key]])));
}

/** @type {Record<string, (() => unknown) | undefined>} */
const ACTIONS = {
  "/": () => (search.focus(), search.select()),
  "?": () => byId("help").togglePopover(),
  "[": () => timeline.stepTime(-1),
  "]": () => timeline.stepTime(1),
  ",": () => timeline.stepThread(-1),
  ".": () => timeline.stepThread(1),
  a: () => update({ everything: !state.everything, zoom: [] }),
  d: () => update({ indirect: !state.indirect }),
  e: () => update({ event: (state.event + 1) % data.events.length || 0 }),
  f: panel.focusOnSelected,
  i: () => update({ upward: !state.upward, zoom: [] }),
  p: panel.enter,
  r: () => update({ unfolded: !state.unfolded, zoom: [] }),
  t: () => byId("theme").click(),
  escape: undo,
};

/** @param {KeyboardEvent} event */
function isForControl({ key, target }) {
  if (key === "Escape") return document.querySelector(":popover-open") !== null;
  if (target instanceof HTMLSelectElement) return ["ArrowUp", "ArrowDown", "Enter"].includes(key);
  return key === "Enter" && target instanceof HTMLButtonElement;
}

/** @param {(key: string) => boolean} pressInView Returns whether the key meant something. */
export function listen(pressInView) {
  addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    if (target === search) {
      if (key !== "Enter" && key !== "Escape") return;
      search.blur();
      return update(key === "Escape" ? { search: "" } : {});
    }
    // Some keyboards need AltGr for brackets, which arrives as Ctrl and Alt together.
    if (isForControl(event) || metaKey || ctrlKey !== altKey) return;
    const action = ACTIONS[key.toLowerCase()];
    if (panel.press(key)) return event.preventDefault();
    action?.();
    if (action || pressInView(key)) event.preventDefault();
  });
  // A button that kept the focus after a click would take Enter from the view.
  addEventListener("click", ({ detail }) => {
    if (detail > 0 && document.activeElement instanceof HTMLButtonElement)
      document.activeElement.blur();
  });
}
