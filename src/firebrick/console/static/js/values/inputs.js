// The controls for a value that has no members.

import { h } from "../lib/dom.js";
import { readerOf, select } from "../lib/widgets.js";
import { TYPES } from "./types.js";

/** In a text area too. Shift+Enter starts a new line. */
function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** The picker has the browser's time zone and whole seconds. The text beside it is what is saved, and can be finer. */
function datePicker(input) {
  const picker = h("input", { type: "datetime-local", step: 1, "aria-label": "Local date and time" });
  input.oninput = () => {
    const time = new Date(input.value);
    picker.valueAsNumber = 1000 * Math.floor(time / 1000 - 60 * time.getTimezoneOffset());
  };
  picker.oninput = () => picker.value && (input.value = new Date(picker.value).toISOString().replace(".000", ""));
  input.oninput();
  return picker;
}

function control(type, text) {
  if (type === "boolean") {
    return select("Value", { true: "true", false: "false" }, String(!/^(false|no|0)$/i.test(text.trim())));
  }
  const attributes = { "aria-label": "Value", placeholder: TYPES[type].hint, spellcheck: "false", value: text };
  return type === "string" ? h("textarea", { ...attributes, rows: 1, dir: "auto" }) : h("input", attributes);
}

/** `typed()` is the text, if the user has changed it. */
export function scalarEditor(database, type, given, autofocus) {
  const { hint, parse } = TYPES[type];
  if (!hint) return { element: null, read: () => parse() };
  const text = given || (type === "timestamp" ? new Date().toISOString() : "");
  const input = Object.assign(control(type, text), { autofocus, onkeydown: submitOnEnter });
  const initial = input.value;
  const current = type === "boolean" ? () => input.value : readerOf(input, text);

  function read(field) {
    try {
      return parse(current(), database.name);
    } catch (error) {
      throw Object.assign(new Error(field ? `${field}: ${error.message}` : error.message), { input });
    }
  }

  const element = h("div.inputs", input, type === "timestamp" && datePicker(input));
  return { element, read, typed: () => (input.value === initial ? null : current()) };
}
