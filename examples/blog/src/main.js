// The frame around the screens, and the router. A screen takes a `show` function and returns how to stop it.
import { html, render } from "lit-html";
import { keyed } from "lit-html/directives/keyed.js";
import * as data from "./data.js";
import { auth, uid } from "./firebase.js";
import { live } from "./live.js";
import { avatar, link } from "./parts.js";
import { accountScreen } from "./screens/account.js";
import { feedScreen, writeScreen } from "./screens/feed.js";
import { groupScreen, groupsScreen } from "./screens/groups.js";
import { postScreen } from "./screens/post.js";
import { reportScreen } from "./screens/report.js";
import { userScreen } from "./screens/user.js";
import { leave } from "./session.js";

const SCREENS = new Map([
  ["account", accountScreen],
  ["tag", feedScreen],
  ["write", writeScreen],
  ["post", postScreen],
  ["user", userScreen],
  ["groups", groupsScreen],
  ["group", groupScreen],
  ["report", reportScreen],
]);
const TABS = [["", "Posts"], ["groups", "Groups"], ["report", "Report"]];

const view = { me: null, screen: "", content: null, problem: "" };
let stopScreen = () => {};

function update(changes) {
  const { me, screen, content, problem } = Object.assign(view, changes);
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
      <main>${keyed(location.hash, content)}</main>
      <p class="toast" role="alert" ?hidden=${!problem} @click=${() => update({ problem: "" })}>${problem}</p>
    `,
    document.body,
  );
}

function route() {
  const [screen = "", id] = location.hash.slice(2).split("/").map(decodeURIComponent);
  stopScreen();
  update({ screen, content: null, problem: "" });
  stopScreen = (SCREENS.get(screen) ?? feedScreen)((content) => update({ content }), id);
}

addEventListener("hashchange", route);
addEventListener("unhandledrejection", ({ reason }) => {
  if (!uid && reason.code === "permission-denied") location.hash = "#/account";
  else update({ problem: `That did not work: ${reason.code ?? reason}` });
});
if (uid) {
  live({ me: data.user(uid) }, update);
  data.welcome(auth.currentUser);
}
route();
