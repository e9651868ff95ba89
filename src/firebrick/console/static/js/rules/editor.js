// Rules as numbered, coloured lines. To edit them, a box with invisible text lies exactly over the lines.

import { h } from "../lib/dom.js";

const TOKENS = new RegExp(
  [
    /(?<comment>\/\/.*|\/\*.*?\*\/)/,
    /(?<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')/,
    /(?<![\w./])(?<keyword>rules_version|service|match|allow|if|function|return|let|in|is)\b/,
    /(?<![\w./])(?<literal>true|false|null|\d+(?:\.\d+)?)\b/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const INDENT = "  ";

function lineView(text) {
  const parts = [];
  let end = 0;
  for (const { 0: token, index, groups } of text.matchAll(TOKENS)) {
    parts.push(text.slice(end, index), h(`span.${Object.keys(groups).find((kind) => groups[kind])}`, token));
    end = index + token.length;
  }
  return h("li", parts, text.slice(end));
}

/** Numbered lines, as `{element, show, mark}`. `over` is put on top of them. */
export function listing(over) {
  const list = h("ol.source.mono", { "aria-hidden": over && "true" });
  const element = h("div.listing", { tabindex: !over && 0 }, h("div", list, over));
  let lines = [];

  /** Only the lines that differ are drawn again, so typing in long rules stays quick. */
  function show(text) {
    const next = text.split(/\r\n?|\n/);
    const most = Math.min(lines.length, next.length);
    let [head, tail] = [0, 0];
    while (head < most && lines[head] === next[head]) head++;
    while (head + tail < most && lines.at(-1 - tail) === next.at(-1 - tail)) tail++;
    for (const line of [...list.children].slice(head, lines.length - tail)) line.remove();
    const following = list.children[head] ?? null;
    for (const line of next.slice(head, next.length - tail)) list.insertBefore(lineView(line), following);
    lines = next;
  }

  /** Give these lines a tone, and take it from all others. */
  function mark(numbers = [], tone, { reveal } = {}) {
    for (const line of list.querySelectorAll("li[class]")) line.removeAttribute("class");
    for (const number of numbers) list.children[number - 1]?.classList.add(tone);
    if (reveal) list.children[numbers[0] - 1]?.scrollIntoView({ block: "nearest", inline: "start" });
  }

  return { element, show, mark };
}

/** A listing that can be typed in. It tells `oninput` its whole text. */
export function editor(oninput) {
  const box = h("textarea.mono", { "aria-label": "Rules", spellcheck: "false", autocapitalize: "off", wrap: "off" });
  const lines = listing(box);
  const type = (text) => document.execCommand("insertText", false, text); // unlike setRangeText, this can be undone
  let lineEnd = "\n";
  let escaped = false;

  box.oninput = () => {
    lines.show(box.value);
    oninput(box.value.replaceAll("\n", lineEnd));
  };

  box.onscroll = () => box.scrollTo(0, 0); // it is the lines that scroll, and the box with them

  box.onkeydown = (event) => {
    const { key, shiftKey, ctrlKey, metaKey, isComposing } = event;
    const leaves = escaped || shiftKey || box.selectionStart !== box.selectionEnd;
    escaped = key === "Escape";
    if (ctrlKey || metaKey || isComposing || !(key === "Enter" || (key === "Tab" && !leaves))) return;
    event.preventDefault();
    const before = box.value.slice(0, box.selectionStart).split("\n").at(-1);
    type(key === "Tab" ? INDENT : `\n${before.match(/^[ \t]*/)[0]}${/\{\s*$/.test(before) ? INDENT : ""}`);
  };

  function show(text) {
    lineEnd = text.includes("\r\n") ? "\r\n" : "\n";
    if (box.value !== text.replaceAll("\r\n", "\n")) box.value = text;
    lines.show(box.value);
  }

  function goTo({ line, column }) {
    const at = box.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, column - 1);
    box.setSelectionRange(at, at);
    box.focus({ preventScroll: true });
    lines.element.querySelectorAll("li")[line - 1]?.scrollIntoView({ block: "center" });
  }

  return { ...lines, show, goTo };
}

/** A unified diff. */
export function diffView(diff) {
  const tones = { "+": "good", "-": "bad", "@": "muted" };
  const lines = diff.split("\n").slice(2);
  if (!lines.length) return h("p.muted", "The text is the same.");
  const line = (text) => h("div", { class: tones[text[0]] }, text.replace(/^@@ .* \+(\d+).*/, "From line $1"));
  return h("div.diff.mono", { tabindex: 0 }, lines.map(line));
}
