import { countAll, execute, field, sum } from "firebase/firestore/pipelines";
import { html } from "lit-html";
import { db } from "../firebase.js";
import { page } from "../parts.js";

const NOTES = {
  "db.pipeline()": "Two pipelines group the posts on the server, and only these rows travel. Rules apply to them too.",
  "unnest(tags)": "Turns each post into one row for each of its tags.",
};

/** Totals for each `label` of a pipeline's rows, best liked first. */
async function totals(pipeline) {
  const accumulators = [countAll().as("posts"), sum("likeCount").as("likes"), sum("commentCount").as("comments")];
  const { results } = await execute(
    pipeline
      .aggregate({ accumulators, groups: ["label"] })
      .sort(field("likes").descending(), field("label").ascending())
      .limit(10),
  );
  return results.map((row) => row.data());
}

const table = (title, rows) => html`
  <table class="card">
    <thead>
      <tr><th>${title}</th><th>Posts</th><th>Comments</th><th>Likes</th><td></td></tr>
    </thead>
    <tbody>
      ${rows.map(
        ({ label, posts, comments, likes }) => html`
          <tr>
            <th>${label}</th><td>${posts}</td><td>${comments}</td><td>${likes}</td>
            <td><span class="bar" style="width: ${(100 * likes) / (rows[0].likes || 1)}%"></span></td>
          </tr>
        `,
      )}
    </tbody>
  </table>
`;

export function reportScreen(show) {
  const posts = () => db.pipeline().collection("posts");
  let open = true;
  Promise.all([
    totals(posts().unnest(field("tags").as("label"))),
    totals(posts().addFields(field("authorName").as("label"))),
  ]).then(([byTag, byAuthor]) => {
    if (open) show(page(html`<div class="heading"><h1>Report</h1></div>${table("Tag", byTag)}${table("Author", byAuthor)}`, NOTES));
  });
  return () => (open = false);
}
