// A button that opens a short list of actions.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { iconButton } from "./widgets.js";

/** Each item is `[icon, label, action]`, or false to leave it out. */
export function menu(label, items) {
  const choices = items.filter(Boolean).map(([symbol, text, action]) => {
    function onclick() {
      list.hidePopover();
      action();
    }
    return h("button.quiet", { type: "button", role: "menuitem", onclick }, icon(symbol), text);
  });

  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move) return;
    event.preventDefault();
    choices.at((choices.indexOf(event.target) + move) % choices.length).focus();
  }

  const list = h("div.menu", { popover: "auto", role: "menu", "aria-label": label, onkeydown }, choices);
  const button = iconButton("more", label, () => {
    const { bottom, right } = button.getBoundingClientRect();
    list.style.inset = `${bottom + 4}px ${innerWidth - right}px auto auto`;
  });
  Object.assign(button, { popoverTargetElement: list, ariaHasPopup: "menu" });
  choices[0].autofocus = true;
  return [button, list];
}
