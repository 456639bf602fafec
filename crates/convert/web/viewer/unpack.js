// The flame graph in SVG includes this file too, so it must import nothing.

/** Takes the data, which is in gzip and Base64, out of the document. */
export async function unpack() {
  const element = /** @type {Element} */ (document.getElementById("data"));
  const text = atob(element.textContent ?? "");
  element.remove();
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}
