// Elements and canvases. Names reach the page only as text nodes, never as markup.

/** @typedef {Node | string | false | null} Child */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "style">> & { style?: string }} properties
 * @param {Child[]} children
 */
export function html(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return fill(element, children);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Child[]} children
 */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * The same, but the keyboard's focus stays inside: on the button with the same text, or else the
 * first that fits `fallback`.
 * @template {Element} T
 * @param {T} element
 * @param {Child[]} children
 */
export function refill(element, children, fallback = "button") {
  const focused = element.contains(document.activeElement) && document.activeElement;
  fill(element, children);
  if (!focused) return element;
  const buttons = [...element.querySelectorAll("button")];
  const same = buttons.find(({ textContent }) => textContent === focused.textContent);
  (same ?? buttons.find((button) => button.matches(fallback)))?.focus({ preventScroll: true });
  return element;
}

/**
 * Lets the arrow keys move the focus among the buttons of a list.
 * @type {(list: Element, key: string) => boolean} Returns whether the key meant something.
 */
export function moveFocus(list, key) {
  if (key !== "ArrowDown" && key !== "ArrowUp") return false;
  const buttons = [...list.querySelectorAll("button")].filter(({ disabled }) => !disabled);
  const index = buttons.findIndex((button) => button === document.activeElement);
  buttons[index + (key === "ArrowDown" ? 1 : -1)]?.focus();
  return true;
}

/**
 * Two buttons, of which one is pressed.
 * @param {[string, string]} labels For off and on.
 * @param {boolean} isOn
 * @param {(isOn: boolean) => void} set
 */
export function toggle(labels, isOn, set) {
  return [false, true].map((value) =>
    html(
      "button",
      { ariaPressed: String(value === isOn), onclick: () => set(value) },
      labels[Number(value)],
    ),
  );
}

/**
 * Clears a canvas, to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down)
    [canvas.width, canvas.height] = [across, down];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

/**
 * A canvas that stays in view in a scrolling element, so that only the visible rows are drawn.
 * @param {HTMLElement} scroller
 * @param {() => void} draw
 */
export function windowOn(scroller, draw) {
  const canvas = html("canvas", {});
  const sheet = html("div", { style: "min-height: 100%" }, canvas);
  scroller.append(sheet);
  scroller.addEventListener("scroll", draw);
  return {
    canvas,
    /**
     * @param {number} height Of all rows.
     * @param {number} [top] Where to scroll.
     */
    begin(height, top) {
      sheet.style.height = `${height}px`;
      canvas.style.height = `${scroller.clientHeight}px`;
      if (top !== undefined) scroller.scrollTop = top;
      return { ...begin(canvas), top: scroller.scrollTop };
    },
  };
}

/** Measures text that is not drawn on a canvas. */
export const ruler = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;
