// Pieces that several screens share. lit-html inserts every value as text.
import { html, svg } from "lit-html";
import { repeat } from "lit-html/directives/repeat.js";
import { firstPage, link, pageAfter } from "./address.js";
import * as data from "./data.js";
import { uid } from "./firebase.js";

export const COLOURS = ["brick", "amber", "moss", "teal", "plum"];

const ICONS = {
  heart: svg`<path d="M12 20S3.5 15 3.5 9A4.5 4.5 0 0 1 12 7a4.5 4.5 0 0 1 8.5 2c0 6-8.5 11-8.5 11z" />`,
  comment: svg`<path d="M5 5h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8l-4 3.5V17H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z" />`,
  eye: svg`<path d="M2 12s3.5-7 10-7 10 7 10 7-3.5 7-10 7S2 12 2 12z" /><circle cx="12" cy="12" r="3" />`,
  lock: svg`<rect x="5" y="11" width="14" height="9" rx="2" /><path d="M8 11V8a4 4 0 0 1 8 0v3" />`,
};

const UNREACHABLE = "The server cannot be reached. Try again in a moment.";
const PROBLEMS = {
  unavailable: UNREACHABLE,
  "permission-denied": "The server refused that change, so it was undone.",
  "auth/network-request-failed": UNREACHABLE,
  "auth/invalid-credential": "The address or the password is wrong.",
  "auth/email-already-in-use": "That address already has an account.",
  "auth/weak-password": "Choose a longer or a less common password.",
  "auth/too-many-requests": "There have been too many attempts. Try again later.",
};

export const explain = ({ code, message }) => (code ? (PROBLEMS[code] ?? `That did not work: ${code}`) : message);
export const icon = (name) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${ICONS[name]}</svg>`;
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function avatar(name = "", colour) {
  const initials = name.split(/\s+/, 2).map(([letter]) => letter);
  return html`<span class="avatar" data-colour=${colour} aria-hidden="true">${initials.join("")}</span>`;
}

export function ago(timestamp) {
  const minutes = Math.round((Date.now() - timestamp.toMillis()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${plural(minutes, "minute")} ago`;
  if (minutes < 24 * 60) return `${plural(Math.round(minutes / 60), "hour")} ago`;
  if (minutes < 30 * 24 * 60) return `${plural(Math.round(minutes / 24 / 60), "day")} ago`;
  return `on ${timestamp.toDate().toLocaleDateString()}`;
}

/** A submit handler that hands over the form's fields. Text is trimmed first, so spaces alone fill no required field. */
export const submit = (action) => (event) => {
  const form = event.target;
  event.preventDefault();
  for (const field of form.querySelectorAll("input:not([type]), textarea")) field.value = field.value.trim();
  if (form.reportValidity()) action(Object.fromEntries(new FormData(form)), form);
};

/** A click handler that asks a visitor to sign in instead. */
export const signedIn = (action) => (uid ? action : () => (location.hash = "#/account"));

/** A list in which each document keeps its own elements, so the focus never passes to another's button. */
export const each = (documents, template) => repeat(documents, ({ id }) => id, template);

/** A mark for changes that only this device has. */
export const unsent = (...documents) =>
  documents.some((document) => document?.pending) ? html`<span class="unsent">Not sent yet</span>` : "";

export function byline(document) {
  const { authorId, authorName = "You", authorAvatar, createdAt } = document;
  return html`
    <div class="byline">
      ${avatar(authorName, authorAvatar)}
      <a href=${link("user", authorId)}>${authorName}</a>
      ${unsent(document) || html`<span class="quiet">${ago(createdAt)}</span>`}
    </div>
  `;
}

export const tags = (post) => html`
  <div class="tags">${post.tags.map((tag) => html`<a href=${link("tag", tag)}>${tag}</a>`)}</div>
`;

export const likeButton = (post, like) => html`
  ${unsent(like)}
  <button class="stat like" aria-label="Like" aria-pressed=${Boolean(like)} @click=${signedIn(() => (like ? data.unlike : data.like)(post.id))}>
    ${icon("heart")}${post.likeCount ?? 0}
  </button>
`;

const postCard = (post, myLikes) => html`
  <article class="card">
    ${byline(post)}
    <h2><a href=${link("post", post.id)}>${post.title}</a></h2>
    <p class="excerpt">${post.body.split("\n")[0]}</p>
    <footer>
      ${tags(post)} ${likeButton(post, myLikes.find((like) => like.postId === post.id))}
      <a class="stat comments" href=${link("post", post.id)} title="Comments">${icon("comment")}${post.commentCount ?? 0}</a>
    </footer>
  </article>
`;

/** One page of posts, with links to the first page and the next. */
export const postCards = ({ posts, myLikes, cached }, after) => html`
  ${posts.length ? each(posts.slice(0, data.PAGE), (post) => postCard(post, myLikes)) : nothing("posts", cached)}
  <p class="pages">
    ${after ? html`<a class="button plain" href=${firstPage()}>Newest posts</a>` : ""}
    ${posts.length > data.PAGE ? html`<a class="button plain" href=${pageAfter(posts[data.PAGE - 1])}>Older posts</a>` : ""}
  </p>
`;

/** A screen's content, with a note beside it on how its data is modelled. */
export const page = (content, notes) => html`
  <section>${content}</section>
  <aside>
    <h3>Behind this screen</h3>
    <dl>${Object.entries(notes).map(([path, note]) => html`<dt>${path}</dt><dd>${note}</dd>`)}</dl>
  </aside>
`;

// Only the server can say that something does not exist. The cache may just never have seen it.

export const waiting = (what) => html`<p class="empty">Waiting for the server to send ${what}.</p>`;
export const nothing = (what, cached) => (cached ? waiting(`the ${what}`) : html`<p class="empty">There are no ${what} here.</p>`);
export const missing = (what, cached) =>
  cached ? waiting(`this ${what}`) : html`<p class="empty">This ${what} does not exist. <a href="#/">Back to the posts</a></p>`;
