// The project's accounts, and in dev the mail that was meant for them.

import { dialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { dateAndTime, plural, words } from "../lib/format.js";
import { go, href, remember } from "../lib/route.js";
import {
  addButton,
  badge,
  card,
  checkbox,
  empty,
  iconButton,
  labelled,
  pageHeader,
  showResult,
  table,
  textInput,
} from "../lib/widgets.js";

const PURPOSES = {
  VERIFY_EMAIL: "Verify the address",
  PASSWORD_RESET: "Reset the password",
  EMAIL_SIGNIN: "Sign in",
  VERIFY_AND_CHANGE_EMAIL: "Change the address",
  RECOVER_EMAIL: "Get the address back",
};

const ICONS = { Edit: "write", "Sign out": "leave", Delete: "trash" };

const when = (milliseconds) => (milliseconds ? dateAndTime(new Date(Number(milliseconds))) : "Never");
const nameOf = (user) => user.email ?? user.localId;

/** `EMAIL_EXISTS` becomes `Email exists`, unless a sentence comes with the code. */
function explain(error) {
  const [code, sentence] = error.message.split(" : ");
  throw new Error(sentence ?? (/^[A-Z_]+$/.test(code) ? words(code) : code));
}

export default function users({ database, params }) {
  const content = h("div.stack");
  const search = textInput("Address, or uid", { type: "search", value: params.search ?? "" });
  let { after } = params;

  const refresh = () => showResult(content, async () => draw(await database.users({ search: search.value, after })));

  async function act(method, body, done) {
    await database.accounts(method, body).catch(explain);
    toast(done);
    refresh();
  }

  /** For a new user if none is given. Only what was touched is sent, since others may have changed the rest. */
  function edit(user) {
    const email = textInput("Address", { value: user?.email ?? "", required: !user });
    const password = textInput("New password", { type: "password", autocomplete: "new-password" });
    const name = textInput("Name", { value: user?.displayName ?? "" });
    const claims = h("textarea.mono", {
      rows: 3,
      placeholder: '{"role": "editor"}',
      value: user?.customAttributes ?? "",
    });
    const verified = checkbox("The address is verified", { checked: user?.emailVerified });
    const disabled = checkbox("Disabled", { checked: user?.disabled });
    const read = () => ({
      email: email.value.trim(),
      password: password.value,
      displayName: name.value,
      customAttributes: claims.value.trim(),
      emailVerified: verified.input.checked,
      disableUser: disabled.input.checked,
    });
    const before = read();
    const fields = { Address: email, "New password": password, Name: name, "Custom claims": claims };
    const body = [
      Object.entries(fields).map(([label, input]) => labelled(label, input)),
      verified.element,
      disabled.element,
    ];
    dialog(user ? `Edit ${nameOf(user)}` : "Add a user", body, "Save", () => {
      const changes = Object.fromEntries(Object.entries(read()).filter(([field, value]) => value !== before[field]));
      if ("email" in changes) changes.emailVerified = read().emailVerified;
      if (changes.email === "") changes.deleteAttribute = ["EMAIL"];
      return act(user ? ":update" : "", { localId: user?.localId, ...changes }, "Saved");
    });
  }

  function actions(user) {
    const { localId } = user;
    const button = (label, onclick) => iconButton(ICONS[label], `${label} ${nameOf(user)}`, onclick);
    const confirmed = (label, question, ...request) =>
      button(label, () => dialog(`${label} ${nameOf(user)}?`, h("p", question), label, () => act(...request)));
    const now = { localId, validSince: 0 }; // the server then takes its own time, when the request reaches it
    return h(
      "div.unbroken",
      button("Edit", () => edit(user)),
      user.sessions > 0 &&
        confirmed("Sign out", `This ends ${plural(user.sessions, "session")}.`, ":update", now, "Signed out"),
      confirmed("Delete", "This cannot be undone. Their documents stay.", ":delete", { localId }, "Deleted"),
    );
  }

  function draw({ users, more, methods, mail }) {
    const state = (user) =>
      user.disabled ? badge("Disabled", "bad") : user.email && !user.emailVerified && badge("Unverified", "warn");
    const providers = (user) =>
      user.providerUserInfo?.map(({ providerId }) => providerId).join(", ") ??
      (user.customAuth ? "custom" : user.email ? "none" : "anonymous");
    const columns = [
      [
        "User",
        (user) => [h("div", user.email ?? user.displayName, " ", state(user)), h("div.mono.muted", user.localId)],
      ],
      ["Signs in by", providers],
      ["Claims", (user) => h("span.mono", user.customAttributes ?? "")],
      ["Created", (user) => when(user.createdAt).split(",")[0], "unbroken"],
      ["Last signed in", (user) => when(user.lastLoginAt)],
      ...(database.writable ? [["Actions", actions]] : []),
    ];
    const next = () => go("users", { after: users.at(-1).localId });
    const footer = [
      after && h("a", { href: href("users") }, "First page"),
      more &&
        (search.value
          ? h("span.muted", "There are more. Type more of the address.")
          : h("button", { onclick: next }, "Next page")),
    ].filter(Boolean);
    const link = (letter) => h("a", { href: letter.oobLink, target: "_blank" }, PURPOSES[letter.requestType]);
    const mailColumns = [
      ["To", (letter) => letter.email],
      ["Link", link],
    ];
    return [
      methods?.length === 0 && h("div.notice.warn", "Nobody can sign in until the setting sign-in names a method."),
      h(
        "section.card",
        users.length
          ? table(columns, users)
          : empty("users", search.value ? "Nobody matches" : "No users", "They appear here when they sign up."),
        footer.length > 0 && h("footer", footer),
      ),
      mail?.length > 0 && card("Mail", h("span.muted", "Links that still work"), table(mailColumns, mail)),
    ];
  }

  search.oninput = () => {
    after = undefined;
    remember("users", { search: search.value });
    refresh();
  };
  refresh();
  return [
    pageHeader(
      "Users",
      `The accounts of ${database.project}.`,
      search,
      h("button", { onclick: refresh }, "Refresh"),
      database.writable && addButton("Add user", () => edit()),
    ),
    content,
  ];
}
