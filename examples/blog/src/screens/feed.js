import { html } from "lit-html";
import * as data from "../data.js";
import { live } from "../live.js";
import { link, page, postCards, submit } from "../parts.js";

export const feedScreen = (show, tag) =>
  live({ posts: tag ? data.postsTagged(tag) : data.feed(), myLikes: data.myLikes() }, ({ posts, myLikes }) =>
    show(
      page(
        html`
          <div class="heading">
            <h1>${tag ? `Tagged “${tag}”` : "Latest posts"}</h1>
            <a class="button" href="#/write">Write a post</a>
          </div>
          ${postCards(posts, myLikes)}
        `,
        {
          "posts/{post}": "One read a card. The tags are embedded, the author is copied in, and both counts are kept on the post.",
          "likes/{post}_{user}": "A root collection, so one query finds all of your likes.",
          "onSnapshot()": "Everything is live. Open a second window with another account, and press a heart.",
        },
      ),
    ),
  );

export function writeScreen(show) {
  async function publish({ title, body, tags }) {
    const distinct = new Set(tags.toLowerCase().split(/[\s,]+/).filter(Boolean));
    const post = await data.publish({ title, body, tags: [...distinct].slice(0, 5) });
    location.hash = link("post", post.id);
  }
  show(
    page(
      html`
        <div class="heading"><h1>Write a post</h1></div>
        <form class="card" @submit=${submit(publish)}>
          <label>Title <input name="title" required maxlength="120" /></label>
          <label>Text <textarea name="body" required maxlength="20000" rows="9"></textarea></label>
          <label>Tags <input name="tags" placeholder="Up to five, with commas between" /></label>
          <button class="button">Publish</button>
        </form>
      `,
      {
        "posts/{post}": "The app sends only your id. Your name and colour are filled in by the commit that creates the post.",
        "users/{you}": "Your post count follows a moment later.",
      },
    ),
  );
  return () => {};
}
