// Modal forms, through which every change goes.

import { fill, h } from "./dom.js";

const TOAST_SECONDS = { good: 3, warn: 8, bad: 8 };
const TOO_LATE = "It is too late to cancel what has been sent. Waiting for the server's answer…";
const MARGIN_PIXELS = 12;

export function toast(message, tone = "good") {
  document.querySelector(".toast")?.remove();
  const element = document.body.appendChild(h(`div.toast.notice.${tone}`, { role: "status" }, message));
  setTimeout(() => element.remove(), 1000 * TOAST_SECONDS[tone]);
}

/** Put an open dialog over an element, as far as the window has room. */
function placeOver(element, anchor) {
  const [box, own] = [anchor.getBoundingClientRect(), element.getBoundingClientRect()];
  const within = (wanted, room) => Math.max(MARGIN_PIXELS, Math.min(wanted - MARGIN_PIXELS, room - MARGIN_PIXELS));
  const top = within(box.top, innerHeight - own.height - 80); // an error needs room too
  element.style.margin = `${top}px 0 0 ${within(box.left, innerWidth - own.width)}px`;
  element.style.maxHeight = `${innerHeight - top - MARGIN_PIXELS}px`;
}

/**
 * A form that closes once `submit({signal, progress})` succeeds, and shows the error if it throws.
 *
 * A request that has been sent cannot be called back, so Cancel then says so and the dialog waits for the outcome. Work
 * of several requests should check `signal` before each, and may call `progress(text)`.
 *
 * An error may name the `input` to correct, or offer a `remedy`: a label, and another function like `submit`.
 * With an `anchor`, the form is small and opens over that element. One that `onlyReads` can always be cancelled.
 * Without an `action` it only tells something.
 */
export function dialog(title, body, action, submit, { anchor, onlyReads } = {}) {
  const status = h("div", { hidden: true });
  const confirm = h("button.primary", action);
  let working = null;

  const show = (...content) => (fill(status, content).hidden = !status.firstChild);
  const progress = (text) => working.signal.aborted || show(h("p.notice.info", { role: "status" }, text));

  async function attempt(task) {
    if (working) return;
    const { signal } = (working = new AbortController());
    confirm.disabled = form.ariaBusy = true;
    show();
    try {
      await task({ signal, progress });
      element.close();
      if (signal.aborted) toast("It was too late to cancel: the change was made.", "warn");
    } catch (error) {
      const [label, remedy] = error.remedy ?? [];
      const offer = remedy && h("button", { type: "button", onclick: () => attempt(remedy) }, label);
      show(h("div.notice.bad.row", { role: "alert" }, h("span.grow", error.message), offer));
      if (!element.open && !onlyReads) toast(error.message, "bad");
      error.input?.focus();
    }
    working = null;
    confirm.disabled = form.ariaBusy = false;
  }

  function cancel(event) {
    event.preventDefault();
    if (!working || onlyReads || working.signal.aborted) return element.close(); // the outcome then comes as a toast
    working.abort();
    show(h("p.notice.warn", { role: "alert" }, TOO_LATE));
  }

  function onsubmit(event) {
    event.preventDefault();
    if (action) attempt(submit);
  }

  const dismiss = h("button", { type: "button", onclick: cancel }, action ? "Cancel" : "Close");
  const footer = h("footer", dismiss, action && confirm);
  const form = h("form.stack", { onsubmit }, h("h2", title), body, status, footer);
  function onclose() {
    working?.abort();
    element.remove();
  }
  const oncancel = (event) => event.target === element && cancel(event); // a file picker's bubbles up to here
  const element = h(anchor ? "dialog.anchored" : "dialog", { "aria-label": title, oncancel, onclose }, form);
  document.body.appendChild(element).showModal();
  if (anchor) placeOver(element, anchor);
}
