import { html } from "lit-html";
import * as data from "../data.js";
import { live } from "../live.js";
import { page, postCards } from "../parts.js";

const NOTES = {
  "posts/{post}": "One read a card. The tags are embedded, the author is copied in, and both counts are kept on the post.",
  "likes/{post}_{user}": "A root collection, so one query finds all of your likes.",
  "onSnapshot()": "Everything is live. Open a second window with another account, and press a heart.",
  "startAfter()": "Each page starts at a cursor, so an old one costs no more than the first.",
};

const heading = (tag) => html`
  <div class="heading">
    <h1>${tag ? `Tagged “${tag}”` : "Latest posts"}</h1>
    <a class="button" href="#/write">Write a post</a>
  </div>
`;

export const feedScreen = (show, tag, after) =>
  live({ posts: tag ? data.postsTagged(tag, after) : data.feed(after), myLikes: data.myLikes() }, (state) =>
    show(page([heading(tag), postCards(state, after)], NOTES)),
  );
