import { html } from "lit-html";
import { explain, page, submit } from "../parts.js";
import { resetPassword, signIn, signUp } from "../session.js";

const NOTES = {
  "firebase/auth": "The stock SDK. Firebrick keeps the accounts, and signs the tokens that the rules see as request.auth.",
  "users/{user}": "An account is not a document. The app makes this one when its user first arrives.",
};

const email = html`<label>E-mail <input name="email" type="email" autocomplete="username" required /></label>`;
const password = (kind) => html`<label>Password <input name="password" type="password" autocomplete=${kind} required /></label>`;

export function accountScreen(show) {
  let stopped = false;

  function draw(said = {}, busy = false) {
    const form = (title, fields, action, done = "") => {
      async function send(values) {
        draw({}, true);
        draw({ [title]: await action(values).then(() => done, explain) });
      }
      return html`
        <form class="card" aria-label=${title} @submit=${submit(send)}>
          <h2>${title}</h2>
          ${fields}
          <p role="status" ?hidden=${!said[title]}>${said[title]}</p>
          <button class="button" ?disabled=${busy}>${title}</button>
        </form>
      `;
    };
    const name = html`<label>Name <input name="name" autocomplete="nickname" required maxlength="40" /></label>`;
    const forms = [
      BACKEND.samples.length ? samples() : "",
      form("Sign in", [email, password("current-password")], signIn),
      form("Sign up", [name, email, password("new-password")], signUp),
      form("Reset password", email, (values) => resetPassword(values.email), "If that address has an account, a link is on its way."),
    ];
    if (!stopped) show(page(forms, NOTES));
  }

  draw();
  return () => (stopped = true);
}

const samples = () => html`
  <div class="card">
    <h2>Try a sample account</h2>
    <div class="tags">
      ${BACKEND.samples.map((sample) => html`<button class="button plain" @click=${() => signIn(sample)}>${sample.name}</button>`)}
    </div>
  </div>
`;
