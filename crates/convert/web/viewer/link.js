// The state as the `#` part of an address. It names things and does not number them, so a link
// means the same on another recording, or else nothing.

import { data } from "#data";

/**
 * @import { State } from "#state"
 */
/**
 * @template T
 * @typedef {{ write(value: T): string, read(text: string): T | undefined }} Field
 */

/** @type {Field<string>} */
const text = { write: (value) => value, read: (text) => text };

/** @type {Field<boolean>} */
const flag = { write: String, read: (text) => text === "true" };

/** @type {Field<number>} */
const whole = { write: String, read: (text) => (/^\d+$/.test(text) ? Number(text) : undefined) };

/** @type {(names: string[]) => Field<number>} */
function oneOf(names) {
  const indices = new Map(names.map((name, index) => [name, index]));
  return { write: (index) => names[index], read: (text) => indices.get(text) };
}

/** A list ends before the first item that is unknown. @type {(item: Field<number>) => Field<number[]>} */
function listOf(item) {
  return {
    write: (values) => values.map(item.write).join(),
    read(text) {
      const values = text.split(",").map((part) => item.read(part) ?? -1);
      return values.slice(0, [...values, -1].indexOf(-1));
    },
  };
}

/** A thread has an entry for each name that it has had. */
function threadIds() {
  const seen = new Map();
  return data.threads.map(({ tid }) => {
    const earlier = seen.get(tid) ?? 0;
    seen.set(tid, earlier + 1);
    return earlier > 0 ? `${tid}.${earlier}` : String(tid);
  });
}

/** The time at which a slot begins, in the seconds that `--time` takes. @param {number} slot */
export function seconds(slot) {
  return String(((data.axis.first + slot) * data.axis.step) / 1e9);
}

/** @type {Field<number[]>} */
const time = {
  write: (slots) => slots.map(seconds).join(),
  read(text) {
    const { first, step, slots } = data.axis;
    const slotOf = (/** @type {string} */ seconds) =>
      Math.max(0, Math.min(slots, Math.round((Number(seconds) * 1e9) / step) - first));
    const [from, to] = text.split(",").map(slotOf);
    return from < to && !data.estimated ? [from, to] : undefined;
  },
};

const func = oneOf(data.functions.map(({ key }) => key.toString(36)));

/** @type {{ [Key in keyof State]: Field<State[Key]> }} */
const FIELDS = {
  view: text,
  event: oneOf(data.events.map(({ name }) => name)),
  threads: listOf(oneOf(data.estimated ? [] : threadIds())),
  time,
  everything: flag,
  selected: func,
  line: whole,
  focus: func,
  upward: flag,
  unfolded: flag,
  zoom: listOf(func),
  indirect: flag,
  search: text,
  sort: text,
};
const fields = /** @type {[keyof State, Field<unknown>][]} */ (Object.entries(FIELDS));

/** @type {(state: State, initial: State) => string} */
export function toLink(state, initial) {
  const differs = (/** @type {keyof State} */ key) => String(state[key]) !== String(initial[key]);
  if (!fields.some(([key]) => differs(key))) return "";
  // Pages do not all open with the same view.
  const chosen = fields.filter(([key]) => key === "view" || differs(key));
  const pairs = chosen.map(([key, field]) => [key, field.write(state[key])]);
  return String(new URLSearchParams(pairs)).replaceAll("%2C", ",");
}

/** @type {(link: string, initial: State) => State} */
export function fromLink(link, initial) {
  const pairs = new URLSearchParams(link);
  const values = fields.map(([key, field]) => {
    const text = pairs.get(key);
    return [key, (text === null ? undefined : field.read(text)) ?? initial[key]];
  });
  return Object.fromEntries(values);
}
