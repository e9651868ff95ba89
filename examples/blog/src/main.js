// The frame around the screens, and the router. A screen takes a `show` function and returns how to stop it.
import { html, render } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import { address, isId, link } from "./address.js";
import * as data from "./data.js";
import { auth, uid } from "./firebase.js";
import { live } from "./live.js";
import { avatar, explain, missing } from "./parts.js";
import { accountScreen } from "./screens/account.js";
import { feedScreen } from "./screens/feed.js";
import { groupScreen, groupsScreen } from "./screens/groups.js";
import { postScreen } from "./screens/post.js";
import { reportScreen } from "./screens/report.js";
import { userScreen } from "./screens/user.js";
import { writeScreen } from "./screens/write.js";
import { leave } from "./session.js";

const none = (id) => id === "";

/** Each screen, and which ids may follow its name in the address. */
const SCREENS = new Map([
  ["", [feedScreen, none]],
  ["tag", [feedScreen, Boolean]],
  ["account", [accountScreen, none]],
  ["write", [uid ? writeScreen : accountScreen, none]],
  ["post", [postScreen, isId]],
  ["user", [userScreen, isId]],
  ["groups", [groupsScreen, none]],
  ["group", [groupScreen, isId]],
  ["report", [reportScreen, none]],
]);
const TABS = [["", "Posts"], ["groups", "Groups"], ["report", "Report"]];

const view = { me: null, offline: false, screen: "", content: null, problem: "" };
let stopScreen;

function update(changes) {
  const { me, offline, screen, content, problem } = Object.assign(view, changes);
  render(
    html`
      <header>
        <a class="brand" href="#/"><img src="brick.svg" alt="" />Kiln</a>
        <nav>
          ${TABS.map(([tab, label]) => html`<a href="#/${tab}" aria-current=${tab === screen}>${label}</a>`)}
        </nav>
        ${uid
          ? html`
              <button class="button plain" @click=${leave}>Sign out</button>
              <a href=${link("user", uid)} aria-label="Your page">${avatar(me?.name, me?.avatar)}</a>
            `
          : html`<a class="button" href="#/account">Sign in</a>`}
      </header>
      <main>${keyed(location.hash, content ?? html`<p class="empty late">Loading…</p>`)}</main>
      <div class="notices">
        <p class="toast" role="alert" ?hidden=${!problem} @click=${() => update({ problem: "" })}>${problem}</p>
        <p class="offline late" role="status" ?hidden=${!offline}>
          <b>Offline.</b> You see what this device has saved. Your changes are kept, and sent when the server is back.
        </p>
      </div>
    `,
    document.body,
  );
}

function route() {
  const { screen, id, after } = address();
  const [open, takes] = SCREENS.get(screen) ?? [];
  stopScreen?.();
  update({ screen, content: null, problem: "" });
  stopScreen = takes?.(id) ? open((content) => update({ content }), id, after) : update({ content: missing("page") });
}

/** A write shows at once, so the second half of a double-click would land on whatever has taken the button's place. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("a, button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("hashchange", route);
addEventListener("click", ignoreSecondClick, { capture: true });
addEventListener("error", ({ error }) => update({ problem: explain(error) }));
addEventListener("unhandledrejection", ({ reason }) => update({ problem: explain(reason) }));

// A visitor has no document, but listening for one still tells whether the server answers.
live({ me: data.user(uid || "visitor") }, ({ me, cached }) => {
  update({ me, offline: cached });
  if (uid && !me && !cached) data.welcome(auth.currentUser);
});
route();
