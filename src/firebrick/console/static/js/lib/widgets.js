// The parts that pages are made of.

import { toast } from "./dialog.js";
import { fill, h, repeat } from "./dom.js";
import { icon } from "./icons.js";

export const brand = () => h("div.brand", h("img", { src: "logo.svg", alt: "", width: 24, height: 24 }), "Firebrick");

export const pageHeader = (title, subtitle, ...actions) =>
  h("header.page-header", h("div", h("h1", title), h("div.muted", subtitle)), actions);

export const card = (title, actions, ...body) => h("section.card", h("header", h("h2", title), actions), body);

/** `tone` is good, warn, bad or info. */
export const badge = (text, tone) => h(tone ? `span.badge.${tone}` : "span.badge", text);

export const problem = (error) => h("div.notice.bad", { role: "alert" }, error.message);

export const empty = (name, title, ...text) => h("div.empty", icon(name), h("strong", title), h("p", text));

export const labelled = (label, control) => h("label.labelled", h("span", label), control);

export const iconButton = (name, label, onclick) =>
  h("button.quiet.icon-only", { type: "button", title: label, "aria-label": label, onclick }, icon(name));

export const addButton = (label, onclick) => h("button.quiet", { type: "button", onclick }, icon("plus"), label);

export const textInput = (label, attributes = {}) =>
  h("input.mono", {
    "aria-label": label,
    placeholder: label,
    dir: "auto",
    spellcheck: "false",
    autocomplete: "off",
    ...attributes,
  });

/** Reads a box that was given this text. A box changes line ends, so text that was not touched must not come from it. */
export function readerOf(input, text) {
  const initial = input.value;
  const lineEnd = text.includes("\r\n") && !/(?<!\r)\n/.test(text) ? "\r\n" : "\n";
  return () => (input.value === initial ? text : input.value.replaceAll("\n", lineEnd));
}

export const stats = (figures) =>
  h(
    "dl.stats",
    Object.entries(figures).map(([name, figure]) => h("div.card", h("dt", name), h("dd", figure))),
  );

/** `choices` maps values to their labels. */
export function select(label, choices, value = Object.keys(choices)[0]) {
  const options = Object.entries(choices).map(([key, text]) => h("option", { value: key }, text));
  return h("select", { "aria-label": label, value }, options);
}

export function checkbox(label, attributes = {}) {
  const input = h("input", { type: "checkbox", ...attributes });
  return { input, element: h("label.check", input, label) };
}

export function segmented(label, choices, value, onchange) {
  const buttons = Object.entries(choices).map(([key, text]) => {
    const onclick = ({ target }) => {
      for (const button of buttons) button.ariaPressed = button === target;
      onchange(key);
    };
    return h("button", { type: "button", "aria-pressed": String(key === value), onclick }, text);
  });
  return h("div.segmented", { role: "group", "aria-label": label }, buttons);
}

/** Each column is `[heading, row => cell, optional class]`. On a phone each row becomes a list. */
export function table(columns, rows) {
  const heading = ([text, , style]) => h("th", { class: style, scope: "col" }, text);
  const line = (row) =>
    h(
      "tr",
      columns.map(([text, cell, style]) => h("td", { class: style, "data-heading": text }, [cell(row)])),
    );
  return h("div.table", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(line))));
}

export const copy = (text) => navigator.clipboard.writeText(text).then(() => toast("Copied"));

export function snippet(text) {
  const pre = h("pre", { tabindex: 0 }, text);
  return h("div.snippet", pre, navigator.clipboard && iconButton("copy", "Copy", () => copy(pre.textContent)));
}

/**
 * An element that shows `render(await load())` and keeps it fresh. It is left alone while the data is the same.
 * Its `refresh()` does not wait for the next time.
 */
export function liveView(signal, load, render, seconds = 2) {
  const element = h("div.stack");
  let shown;
  element.refresh = async () => {
    const ticket = (element.ticket = Symbol());
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (element.ticket !== ticket) return;
      if (text !== shown) fill(element, render(data));
      shown = text;
    } catch (error) {
      fill(element, problem(error));
      shown = null;
    }
  };
  repeat(seconds, signal, element.refresh);
  return element;
}

/** Fill `element` with what `render` resolves to, or with its error. A later call overtakes an earlier one. */
export async function showResult(element, render, renderError = problem) {
  const ticket = (element.ticket = Symbol());
  element.ariaBusy = true;
  const content = await render().catch(renderError);
  if (element.ticket === ticket) fill(element, content).ariaBusy = false;
}
