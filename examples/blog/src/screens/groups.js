import { html } from "lit-html";
import { link } from "../address.js";
import * as data from "../data.js";
import { live } from "../live.js";
import { ago, avatar, each, missing, nothing, page, plural, signedIn, unsent } from "../parts.js";

function leave(group, { role }) {
  if (role === "founder" && !confirm(`You founded “${group.name}”. If you leave, you lose that role for good. Leave?`)) return;
  data.leave(group.id);
}

/** The button goes by the membership, which changes at once. `memberIds` follows it only on the server. */
function groupCard(group, memberships) {
  const mine = memberships.find(({ groupId }) => groupId === group.id);
  return html`
    <article class="card group">
      <div>
        <h2><a href=${link("group", group.id)}>${group.name}</a></h2>
        <p>${group.about}</p>
        <p class="quiet">${plural(group.memberIds.length, "member")} ${unsent(mine)}</p>
      </div>
      <button class="button ${mine ? "plain" : ""}" @click=${signedIn(() => (mine ? leave(group, mine) : data.join(group.id)))}>
        ${mine ? "Leave" : "Join"}
      </button>
    </article>
  `;
}

const memberRow = ({ userId, userName = "You", userAvatar, role, joinedAt }) => html`
  <div class="byline member">
    ${avatar(userName, userAvatar)}
    <a href=${link("user", userId)}>${userName}</a>
    <span class="quiet">${role}, joined ${ago(joinedAt)}</span>
  </div>
`;

export const groupsScreen = (show) =>
  live({ groups: data.groups(), mine: data.myMemberships() }, ({ groups, mine, cached }) => {
    const cards = groups.length ? each(groups, (group) => groupCard(group, mine)) : nothing("groups", cached);
    show(
      page(html`<div class="heading"><h1>Groups</h1></div>${cards}`, {
        "groups.memberIds": "One read a group gives its size.",
        "memberships/{group}_{user}": "Joining writes this one document. The arrays on both sides mirror it.",
      }),
    );
  });

export const groupScreen = (show, id) =>
  live({ group: data.group(id), members: data.members(id), mine: data.myMemberships() }, ({ group, members, mine, cached }) => {
    if (!group) return show(missing("group", cached));
    const rows = members.length ? each(members, memberRow) : nothing("members", cached);
    show(
      page(html`${groupCard(group, mine)}<div class="card"><h3>Members</h3>${rows}</div>`, {
        "memberships/{group}_{user}": "The junction holds what an array cannot: a role, a date and an order.",
        "userName, userAvatar": "Copied into each membership, so the list needs no second query.",
      }),
    );
  });
