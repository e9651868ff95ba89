import { html } from "lit-html";
import { link } from "../address.js";
import * as data from "../data.js";
import { page, submit } from "../parts.js";

const NOTES = {
  "posts/{post}": "The app sends only your id. Your name and colour are filled in by the commit that creates the post.",
  "users/{you}": "Your post count follows a moment later.",
};

/** A post that the server refused, which the form offers again. */
let refused = {};

function splitTags(text) {
  const tags = text.toLowerCase().split(",").map((tag) => tag.trim().replace(/\s+/g, " "));
  return [...new Set(tags.filter(Boolean))];
}

function checkTags({ target }) {
  const tags = splitTags(target.value);
  if (tags.length > 5) target.setCustomValidity(`A post takes five tags, and these are ${tags.length}.`);
  else if (tags.some((tag) => tag.length > 30)) target.setCustomValidity("A tag takes 30 characters. Put commas between tags.");
  else target.setCustomValidity("");
}

/** Moves on without waiting for the server, whose answer may come when the user is busy with something else. */
function publish(draft, form) {
  const id = data.newPostId();
  refused = {};
  data.publish(id, { ...draft, tags: splitTags(draft.tags) }).catch((cause) => {
    refused = draft;
    throw new Error(`“${draft.title}” was not published. Its text is back under “Write a post”.`, { cause });
  });
  form.reset();
  location.hash = link("post", id);
}

export function writeScreen(show) {
  const { title = "", body = "", tags = "" } = refused;
  const content = html`
    <div class="heading"><h1>Write a post</h1></div>
    <form class="card" @submit=${submit(publish)}>
      <label>Title <input name="title" required maxlength="120" .value=${title} /></label>
      <label>Text <textarea name="body" required maxlength="20000" rows="9" .value=${body}></textarea></label>
      <label>Tags <input name="tags" placeholder="Up to five, with commas between" .value=${tags} @input=${checkTags} /></label>
      <button class="button">Publish</button>
    </form>
  `;
  show(page(content, NOTES));
  return () => {};
}
