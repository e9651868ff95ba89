import { html } from "lit-html";
import * as data from "../data.js";
import { uid } from "../firebase.js";
import { live } from "../live.js";
import { ago, avatar, link, missing, page, plural } from "../parts.js";

function groupCard(group) {
  const joined = group.memberIds.includes(uid);
  return html`
    <article class="card group">
      <div>
        <h2><a href=${link("group", group.id)}>${group.name}</a></h2>
        <p>${group.about}</p>
        <p class="quiet">${plural(group.memberIds.length, "member")}</p>
      </div>
      <button class="button ${joined ? "plain" : ""}" @click=${() => (joined ? data.leave : data.join)(group.id)}>
        ${joined ? "Leave" : "Join"}
      </button>
    </article>
  `;
}

const memberRow = (member) => html`
  <div class="byline member">
    ${avatar(member.userName, member.userAvatar)}
    <a href=${link("user", member.userId)}>${member.userName}</a>
    <span class="quiet">${member.role}, joined ${ago(member.joinedAt)}</span>
  </div>
`;

export const groupsScreen = (show) =>
  live({ groups: data.groups() }, ({ groups }) =>
    show(
      page(html`<div class="heading"><h1>Groups</h1></div>${groups.map(groupCard)}`, {
        "groups.memberIds": "One read a group gives its size and whether you are in it.",
        "memberships/{group}_{user}": "Joining writes this one document. The arrays on both sides mirror it.",
      }),
    ),
  );

export const groupScreen = (show, id) =>
  live({ group: data.group(id), members: data.members(id) }, ({ group, members }) =>
    show(
      group
        ? page(html`${groupCard(group)}<div class="card"><h3>Members</h3>${members.map(memberRow)}</div>`, {
            "memberships/{group}_{user}": "The junction holds what an array cannot: a role, a date and an order.",
            "userName, userAvatar": "Copied into each membership, so the list needs no second query.",
          })
        : missing("group"),
    ),
  );
