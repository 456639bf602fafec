// Fits names into boxes, giving up first what says least. The flame graph in SVG includes this
// file too, so it must import nothing.

/** A method with a shorter name, such as `run`, says little without its class. */
const TELLING = 8;

/**
 * The modules, class and function of a name.
 * @param {string} name
 */
function partsOf(name) {
  const parts = [];
  let [depth, start] = [0, 0];
  for (const { 0: token, index } of name.matchAll(/[<(]|(?<!-)>|\)|::(?=[A-Za-z_~(])/g)) {
    if (token !== "::") {
      depth += "<(".includes(token) ? 1 : -1;
    } else if (depth === 0) {
      parts.push(name.slice(start, index));
      start = index + token.length;
    }
  }
  return [...parts, name.slice(start)];
}

/**
 * `Vec` for `Vec<T>` and for `<alloc::Vec<T> as Drop>`.
 * @param {string} part
 */
function plainest(part) {
  const type = /^<[&\w: ]*?(\w+)(?:<| as |>)/.exec(part)?.[1];
  return type ?? (part.startsWith("operator") ? part : part.replace(/(?<=\w)(?:::)?<.*>/, ""));
}

/**
 * @param {{ measureText(text: string): { width: number } }} pen
 * @param {string} name
 * @param {number} room In pixels.
 */
export function fit(pen, name, room) {
  const width = (/** @type {string} */ text) => pen.measureText(text).width;
  if (width(name) <= room) return name;
  // Code without a name is told apart by its address, and not by its library.
  const address = /(?<=^|\+)0x[\da-f]+(?:'\d+)?$/.exec(name)?.[0].replace(/x0+\B/, "x");
  if (address) {
    const endings = Array.from(address.slice(2, -2), (_, cut) => `…${address.slice(2 + cut)}`);
    return [address, ...endings].find((text) => width(text) <= room) ?? "";
  }
  const parts = partsOf(name);
  const plain = parts.map(plainest);
  const endings = (/** @type {string[]} */ all) =>
    all.slice(0, Math.max(1, all.length - 1)).map((_, first) => all.slice(first).join("::"));
  const whole = [...endings(parts), ...endings(plain)].find((text) => width(text) <= room);
  if (whole) return whole;

  /** @type {(text: string, room: number) => string} */
  const cut = (text, room) => {
    if (width(text) <= room) return text;
    let length = Math.floor((text.length * room) / width(text));
    while (length > 1 && width(`${text.slice(0, length)}…`) > room) length--;
    return length > 1 ? `${text.slice(0, length)}…` : "";
  };
  const [own, owner = ""] = plain.toReversed();
  const start = own.length < TELLING ? cut(owner, room - width(`::${own}`)) : "";
  return start.length > 4 ? `${start}::${own}` : cut(own, room);
}
