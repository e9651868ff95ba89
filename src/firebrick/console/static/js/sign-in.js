// Signing in to `firebrick serve`: at first on a screen of its own, and later over the page, which keeps its forms.

import { session } from "./lib/api.js";
import { signOut, useKeyFile } from "./lib/credentials.js";
import { fill, h } from "./lib/dom.js";
import { brand, labelled, problem } from "./lib/widgets.js";

/** `enter` is called once the server has accepted a key. */
function keyPicker(enter) {
  const failure = h("div");
  async function onchange({ target }) {
    try {
      await useKeyFile(target.files[0]);
      await session();
      enter();
    } catch (error) {
      fill(failure, problem(error));
      target.value = "";
    }
  }
  return [labelled("Key file", h("input", { type: "file", accept: ".json,application/json", onchange })), failure];
}

export const signInScreen = (enter) =>
  h(
    "main.sign-in.card",
    brand(),
    h("h1", "Sign in to the console"),
    h("p.muted", "Choose a key file made by ", h("code", "firebrick keys create"), ". The key stays in this browser."),
    keyPicker(enter),
  );

/** Resolves once the user has signed in again. */
export const signInAgain = () =>
  new Promise((resolve) => {
    const element = h(
      "dialog.narrow",
      { "aria-label": "Sign in again", onclose: () => element.isConnected && element.showModal() },
      h(
        "div.stack",
        h("h2", "Sign in again"),
        h("p.muted", "Your sign-in has ended. Choose your key file to go on: what you were typing is still here."),
        keyPicker(() => resolve(element.remove())),
        h("footer", h("button", { onclick: signOut }, "Sign out")),
      ),
    );
    document.body.appendChild(element).showModal();
  });
