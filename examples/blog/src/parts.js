// Pieces that several screens share. lit-html inserts every value as text.
import { html, svg } from "lit-html";
import * as data from "./data.js";

export const COLOURS = ["brick", "amber", "moss", "teal", "plum"];

const ICONS = {
  heart: svg`<path d="M12 20S3.5 15 3.5 9A4.5 4.5 0 0 1 12 7a4.5 4.5 0 0 1 8.5 2c0 6-8.5 11-8.5 11z" />`,
  comment: svg`<path d="M5 5h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8l-4 3.5V17H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z" />`,
  eye: svg`<path d="M2 12s3.5-7 10-7 10 7 10 7-3.5 7-10 7S2 12 2 12z" /><circle cx="12" cy="12" r="3" />`,
  lock: svg`<rect x="5" y="11" width="14" height="9" rx="2" /><path d="M8 11V8a4 4 0 0 1 8 0v3" />`,
};

export const icon = (name) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${ICONS[name]}</svg>`;
export const link = (screen, id) => `#/${screen}/${encodeURIComponent(id)}`;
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
  return `${plural(Math.round(minutes / 24 / 60), "day")} ago`;
}

/** A submit handler that hands over the form's fields. */
export const submit = (action) => (event) => {
  event.preventDefault();
  action(Object.fromEntries(new FormData(event.target)), event.target);
};

export const byline = ({ authorId, authorName, authorAvatar, createdAt }) => html`
  <div class="byline">
    ${avatar(authorName, authorAvatar)}
    <a href=${link("user", authorId)}>${authorName}</a>
    <span class="quiet">${ago(createdAt)}</span>
  </div>
`;

export const tags = (post) => html`
  <div class="tags">${post.tags.map((tag) => html`<a href=${link("tag", tag)}>${tag}</a>`)}</div>
`;

export const likeButton = (post, liked) => html`
  <button class="stat like" aria-label="Like" aria-pressed=${liked} @click=${() => (liked ? data.unlike : data.like)(post.id)}>
    ${icon("heart")}${post.likeCount ?? 0}
  </button>
`;

export const postCards = (posts, myLikes) =>
  posts.length
    ? posts.map(
        (post) => html`
          <article class="card">
            ${byline(post)}
            <h2><a href=${link("post", post.id)}>${post.title}</a></h2>
            <p class="excerpt">${post.body.split("\n")[0]}</p>
            <footer>
              ${tags(post)} ${likeButton(post, myLikes.some((like) => like.postId === post.id))}
              <a class="stat comments" href=${link("post", post.id)} title="Comments">${icon("comment")}${post.commentCount ?? 0}</a>
            </footer>
          </article>
        `,
      )
    : html`<p class="empty">No posts yet.</p>`;

/** A screen's content, with a note beside it on how its data is modelled. */
export const page = (content, notes) => html`
  <section>${content}</section>
  <aside>
    <h3>Behind this screen</h3>
    <dl>${Object.entries(notes).map(([path, note]) => html`<dt>${path}</dt><dd>${note}</dd>`)}</dl>
  </aside>
`;

export const missing = (what) => html`<p class="empty">This ${what} does not exist. <a href="#/">Back to the posts</a></p>`;
