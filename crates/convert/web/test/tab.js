// What a user does with a page, and sees on it.

import { pathToFileURL } from "node:url";

import { byName, exported } from "./rprof.js";

const HEIGHT = 800;

export class Tab {
  #loads = 0;

  constructor(page) {
    this.page = page;
  }

  /** The viewer of a recording, which may be followed by flags. */
  async open(input, { link = "#view=flame", width = 1400 } = {}) {
    await this.load(exported(`convert --html ${input}`), { link, width });
  }

  async load(file, { link = "", width = 1400 } = {}) {
    if (this.page.viewport().width !== width || this.page.viewport().height !== HEIGHT)
      await this.page.setViewport({ width, height: HEIGHT });
    // Without a new query, a change of the link alone would load nothing.
    await this.page.goto(`${pathToFileURL(file)}?${this.#loads++}${link}`);
    await this.page.waitForSelector("[data-ready]");
    await this.drawnAt(width);
  }

  /** A new width reaches the page late, and the page follows in its next frame. */
  async drawnAt(width) {
    await this.page.waitForFunction((width) => innerWidth === width, {}, width);
    await this.page.evaluate(
      () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))),
    );
  }

  /** The `#` part of the address, once it has caught up with the page. */
  async link() {
    await this.page.waitForFunction(async () => {
      const [{ toLink }, { state, INITIAL }] = [await import("#link"), await import("#state")];
      return location.hash.slice(1) === toLink(state, INITIAL);
    });
    return this.page.evaluate(() => location.hash);
  }

  async back() {
    await this.page.evaluate(
      () =>
        new Promise((resolve) => {
          addEventListener("popstate", () => resolve(), { once: true });
          history.back();
        }),
    );
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async search(text) {
    await this.press("/");
    await this.page.keyboard.type(text);
  }

  /** Selects the first function that a search finds. */
  async select(name) {
    await this.search(`/^${name}$/`);
    await this.page.click("#panel .row");
    await this.press("/", "Escape");
  }

  /** The text of each element, with its cells or parts between spaces. */
  texts(selector) {
    return this.page.$$eval(selector, (elements) =>
      elements.map((element) =>
        Array.from(element.childNodes, (part) => part.textContent)
          .filter(Boolean)
          .join(" "),
      ),
    );
  }

  text(selector) {
    return this.page.$eval(selector, (element) => element.textContent);
  }

  selected() {
    return this.text("#panel h2");
  }

  /** Where each element is in the window. */
  boxes(selector) {
    return this.page.$$eval(selector, (all) =>
      all.map((it) => it.getBoundingClientRect().toJSON()),
    );
  }

  /** Moves the mouse to a share of an element's width, and some pixels under its top. */
  async point(selector, share, down, options) {
    const [{ x, y, width }] = await this.boxes(selector);
    await this.page.mouse.move(Math.round(x + width * share), Math.round(y + down), options);
  }

  async click(selector, share, down) {
    await this.point(selector, share, down);
    await this.page.mouse.down();
    await this.page.mouse.up();
  }

  async drag(selector, from, to, down) {
    await this.point(selector, from, down);
    await this.page.mouse.down();
    await this.point(selector, to, down, { steps: 3 });
    await this.page.mouse.up();
  }

  /** What the tooltip says of a box in the flame graph, in a row of the window. */
  async flameAt(share, row) {
    // Firefox tells of no move to where the mouse already is.
    await this.page.mouse.move(0, 0);
    await this.point("#flame canvas", share, 16 + 20 * row);
    const [name, , here] = await this.texts("#tooltip p");
    return `${name} ${here}`;
  }

  /** The colours of a canvas along a line, such as `255,0,0,255`. */
  colours(selector, down) {
    return this.page.$eval(
      selector,
      (canvas, down) => {
        const { data } = canvas.getContext("2d").getImageData(0, down, canvas.width, 1);
        return Array.from({ length: canvas.width }, (_, x) => data.slice(4 * x, 4 * x + 4).join());
      },
      down,
    );
  }

  /** The text that a canvas is given when the page is drawn again. */
  drawnText(selector) {
    return this.page.$eval(selector, async (canvas) => {
      const [pen, texts] = [canvas.getContext("2d"), []];
      pen.fillText = (text) => texts.push(text);
      (await import("#state")).update({});
      delete pen.fillText;
      return texts;
    });
  }

  scrollTop(selector) {
    return this.page.$eval(selector, (element) => element.scrollTop);
  }

  /** The same as `report`, from the numbers behind the viewer. */
  async costs() {
    const rows = await this.page.evaluate(async () => {
      const [{ data }, { unfoldedCosts }] = [await import("#data"), await import("#state")];
      const { self, total } = unfoldedCosts();
      return data.functions.map(({ name }, func) => [name, self[func], total[func]]);
    });
    return byName(rows);
  }
}
