import { countAll, execute, field, maximum, sum } from "firebase/firestore/pipelines";
import { html } from "lit-html";
import { link } from "../address.js";
import { db } from "../firebase.js";
import { explain, page } from "../parts.js";

const NOTES = {
  "db.pipeline()": "Two pipelines group the posts on the server, and only these rows travel. Rules apply to them too.",
  "unnest(tags)": "Turns each post into one row for each of its tags.",
  "execute()": "A pipeline is not live, and has no cache. It answers once, and needs the server.",
};

const STEP = 10;

/** Totals for each `key` of a pipeline's rows, best liked first. One row over `count` tells that there are more. */
async function totals(pipeline, label, count) {
  const accumulators = [
    maximum(label).as("label"), countAll().as("posts"), sum("likeCount").as("likes"), sum("commentCount").as("comments"),
  ];
  const { results } = await execute(
    pipeline
      .aggregate({ accumulators, groups: ["key"] })
      .sort(field("likes").descending(), field("label").ascending(), field("key").ascending())
      .limit(count + 1),
  );
  return results.map((row) => row.data());
}

const posts = () => db.pipeline().collection("posts");
const byTag = (count) => totals(posts().unnest(field("tags").as("key")), "key", count);
// By id, since two authors can have one name.
const byAuthor = (count) => totals(posts().addFields(field("authorId").as("key")), "authorName", count);

const table = (title, screen, rows, count, showMore) => html`
  <table class="card">
    <thead>
      <tr><th>${title}</th><th>Posts</th><th>Comments</th><th>Likes</th><td></td></tr>
    </thead>
    <tbody>
      ${rows.slice(0, count).map(
        ({ key, label, posts, comments, likes }) => html`
          <tr>
            <th><a href=${link(screen, key)}>${label}</a></th><td>${posts}</td><td>${comments}</td><td>${likes}</td>
            <td><span class="bar" style="width: ${(100 * likes) / (rows[0].likes || 1)}%"></span></td>
          </tr>
        `,
      )}
    </tbody>
  </table>
  <p class="pages quiet" ?hidden=${rows.length <= count}>
    These are the ${count} best liked. <button class="button plain" @click=${showMore}>Show more</button>
  </p>
`;

export function reportScreen(show) {
  const state = { tables: [], status: "" };
  let count = STEP;
  let latest; // the only request whose answer is still wanted

  function draw(changes) {
    const { tables, status } = Object.assign(state, changes);
    const content = html`
      <div class="heading"><h1>Report</h1><button class="button plain" @click=${() => load(count)}>Refresh</button></div>
      <p class="quiet" role="status">${status}</p>
      ${tables}
    `;
    show(page(content, NOTES));
  }

  async function load(rows) {
    const showMore = () => load(rows + STEP);
    const request = (latest = Promise.all([byTag(rows), byAuthor(rows)]).then(
      ([tags, authors]) => ({
        tables: [table("Tag", "tag", tags, rows, showMore), table("Author", "user", authors, rows, showMore)],
        status: `Counted at ${new Date().toLocaleTimeString()}.`,
      }),
      (error) => ({ status: explain(error) }),
    ));
    count = rows;
    draw({ status: "Counting…" });
    const answer = await request;
    if (request === latest) draw(answer);
  }

  load(count);
  return () => (latest = null);
}
