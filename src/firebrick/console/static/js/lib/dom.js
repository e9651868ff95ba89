// Building elements. Strings always become text nodes: nothing in the console ever parses markup.

/** `h("a.button", {href, onclick}, "Open")`. The attributes are optional; null and false children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, children);
  for (const [name, value] of Object.entries(attributes)) {
    // As a property, a handler that happens to return false would swallow the key.
    if (name === "onkeydown") element.addEventListener("keydown", value);
    else if (name.startsWith("on") || name === "value") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/** Replace an element's children. Those that it keeps are not moved, and so keep their focus and their scrolling. */
export function fill(element, ...children) {
  const given = children.flat(Infinity).filter((child) => child != null && child !== false);
  const wanted = new Set(given.map((child) => (child instanceof Node ? child : new Text(child))));
  for (const child of [...element.childNodes]) if (!wanted.has(child)) child.remove();
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child, next);
  }
  return element;
}

/** Have the browser save a file. */
export function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const rest = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Call `task` now, and again `seconds` after each call ends, until `signal` aborts. A hidden tab rests. */
export async function repeat(seconds, signal, task) {
  await task();
  while (true) {
    await rest(seconds);
    if (signal.aborted) return;
    if (!document.hidden) await task();
  }
}
