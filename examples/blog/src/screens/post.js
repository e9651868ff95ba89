import { html } from "lit-html";
import * as data from "../data.js";
import { uid } from "../firebase.js";
import { live } from "../live.js";
import { byline, each, icon, likeButton, missing, page, plural, submit, tags, waiting } from "../parts.js";
import { countView, total, viewShards } from "../sharded-counter.js";

const NOTES = {
  "…/comments/{comment}": "A subcollection: it can grow without limit, and is only read under its post.",
  "likeCount, commentCount": "Counted by Firebrick just after each commit. A like never locks the post.",
  "…/viewShards/{0-9}": "Views use the classic sharded counter, which also works on hosted Firestore.",
  "[[cascade]]": "Deleting the post deletes its comments, shards and likes.",
};

export function postScreen(show, id) {
  const sources = { post: data.post(id), comments: data.comments(id), like: data.myLike(id), shards: viewShards(data.post(id)) };
  let viewed;
  return live(sources, (state) => {
    if (state.post && !state.cached) viewed ??= countView(sources.post).catch(console.warn); // not the reader's problem
    show(state.post ? page([article(state), discussion(state)], NOTES) : missing("post", state.cached));
  });
}

function remove(post) {
  if (!confirm(`Delete “${post.title}”?`)) return;
  data.deletePost(post.id);
  location.hash = "#/";
}

const article = ({ post, like, shards, cached }) => html`
  <article class="card full">
    <h1>${post.title}</h1>
    ${byline(post)} ${post.body.split(/\n\s*\n/).map((paragraph) => html`<p>${paragraph}</p>`)}
    <footer>
      ${tags(post)} ${likeButton(post, like)}
      <span class="stat views" title="Views" ?hidden=${cached && !shards.length}>${icon("eye")}${total(shards)}</span>
      <button class="stat" ?hidden=${post.authorId !== uid} @click=${() => remove(post)}>Delete post</button>
    </footer>
  </article>
`;

const commentRow = (post, comment) => html`
  <div class="comment">
    ${byline(comment)}
    <button class="stat" ?hidden=${comment.authorId !== uid} @click=${() => data.deleteComment(post.id, comment.id)}>Remove</button>
    <p>${comment.text}</p>
  </div>
`;

function commentForm(post) {
  function send({ text }, form) {
    data.addComment(post.id, text);
    form.reset();
  }
  return html`
    <form class="inline" @submit=${submit(send)}>
      <input name="text" required maxlength="2000" placeholder="Add a comment" aria-label="Comment" autocomplete="off" />
      <button class="button">Send</button>
    </form>
  `;
}

const discussion = ({ post, comments, cached }) => html`
  <div class="card">
    <h3>${plural(Math.max(post.commentCount ?? 0, comments.length), "comment")}</h3>
    ${cached && post.commentCount && !comments.length ? waiting("the comments") : each(comments, (comment) => commentRow(post, comment))}
    ${uid ? commentForm(post) : html`<a class="button plain" href="#/account">Sign in to comment</a>`}
  </div>
`;
