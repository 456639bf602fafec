// The flame graph in SVG includes this file too, so it must import nothing.

/**
 * What a search for text or for a /regular expression/ matches, unless it is blank.
 * @param {string} search
 */
export function asPattern(search) {
  const text = search.trim();
  if (text === "") return null;
  const literal = text.replace(/[^\w\s]/g, "\\$&");
  try {
    return new RegExp(/^\/(.+)\/$/.exec(text)?.[1] ?? literal, "i");
  } catch {
    return new RegExp(literal, "i");
  }
}
