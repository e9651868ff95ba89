import { html } from "lit-html";
import { link } from "../address.js";
import * as data from "../data.js";
import { uid } from "../firebase.js";
import { live } from "../live.js";
import { COLOURS, avatar, icon, missing, page, plural, postCards, submit, unsent } from "../parts.js";

const NOTES = {
  "users/{user}": "Public. Change your name here, and Firebrick spreads it to your posts, comments and memberships.",
  "profiles/{user}": "The private half shares the id. This page always asks for it, and the rules decide.",
  likesReceived: "A sum over the posts of a count over the likes.",
  "groups.memberIds": "One array-contains query finds this account's groups.",
};

export function userScreen(show, id, after) {
  const sources = {
    user: data.user(id),
    profile: data.profile(id),
    groups: data.groupsOf(id),
    posts: data.postsBy(id, after),
    myLikes: data.myLikes(),
  };
  const content = (state) =>
    state.user ? page([summary(state), privateHalf(state), postCards(state, after)], NOTES) : missing("account", state.cached);
  return live(sources, (state) => show(content(state)), { mayBeRefused: ["profile"] });
}

const summary = ({ user, groups }) => html`
  <div class="card person">
    ${avatar(user.name, user.avatar)}
    <div>
      <h1>${user.name}</h1>
      <p>${user.bio}</p>
      <p class="quiet totals">
        ${plural(user.postCount, "post")} · ${plural(user.likesReceived, "like")} received · ${plural(user.groupIds.length, "group")}
      </p>
      <div class="tags">${groups.map((group) => html`<a href=${link("group", group.id)}>${group.name}</a>`)}</div>
    </div>
  </div>
`;

function privateHalf({ user, profile }) {
  if (profile instanceof Error) {
    return html`<p class="card refused">${icon("lock")} The rules refused this private profile: <code>${profile.code}</code></p>`;
  }
  if (!profile || user.id !== uid) return ""; // rules do not guard the cache
  const save = (fields) => Promise.all([data.editUser(fields), data.editProfile(fields)]);
  return html`
    <form class="card" @submit=${submit(save)}>
      <div class="pair">
        <label>Name <input name="name" required maxlength="40" .value=${user.name} /></label>
        <fieldset>
          <legend>Colour</legend>
          ${COLOURS.map(
            (colour) =>
              html`<input type="radio" name="avatar" value=${colour} data-colour=${colour} aria-label=${colour} .checked=${colour === user.avatar} />`,
          )}
        </fieldset>
      </div>
      <label>
        <span>${icon("lock")} Private notes of ${profile.email}</span>
        <textarea name="notes" rows="2" .value=${profile.notes}></textarea>
      </label>
      <footer><button class="button">Save</button>${unsent(user, profile)}</footer>
    </form>
  `;
}
