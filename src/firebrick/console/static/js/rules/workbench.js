// The card with the rules: those in force, the edits to them, or other rules to look at.

import { dialog, toast } from "../lib/dialog.js";
import { download, fill, h } from "../lib/dom.js";
import { menu } from "../lib/menu.js";
import { badge, card } from "../lib/widgets.js";
import { draftStore } from "./draft.js";
import { diffView, editor, listing } from "./editor.js";
import { publish } from "./publishing.js";

const CHECK_AFTER_MILLISECONDS = 350;
const STARTER = `rules_version = '2';
service cloud.firestore {
  match /databases/{database}/documents {
    match /users/{uid} {
      allow read, write: if request.auth != null && request.auth.uid == uid;
    }
  }
}
`;

const notice = (tone, text, ...buttons) => h(`div.notice.${tone}.row`, h("span.grow", text), buttons);
const button = (label, onclick) => h("button", { type: "button", onclick }, label);

/** `onpublish` hears that the rules in force have changed, and `onreturn` that other rules are no longer shown. */
export function workbench(database, signal, { onpublish, onreturn }) {
  const store = draftStore(database, signal, (changed) => adopt(changed));
  const own = database.writable ? editor(edited) : listing();
  const other = listing();
  const [actions, notices, body, issues] = [h("div.row"), h("div.banners"), h("div"), h("footer.issues")];
  let report; // the latest of the server's
  let draft = store.read();
  let viewed = null; // why other rules are shown, if they are
  let mistake = false;
  let timer;

  const text = () => draft?.text ?? report.source ?? (database.writable ? STARTER : "");
  const name = () => report.file?.split(/[\\/]/).at(-1) ?? "firestore.rules";

  function edited(typed) {
    draft = typed === report.source ? null : { base: report.source, ...draft, text: typed };
    store.write(draft);
    own.mark();
    mistake = false;
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_AFTER_MILLISECONDS);
    draw();
  }

  function adopt(changed) {
    draft = changed;
    if (!report) return;
    own.show(text());
    own.mark();
    draw();
    check();
  }

  function forget() {
    store.write(null);
    adopt(null);
  }

  async function check() {
    const content = text();
    const warnings = { issues: report.warnings };
    const ask = () => database.own("POST", "rules:check", { name: name(), content });
    const { issues: found, error } = draft ? await ask().catch((error) => ({ issues: [], error })) : warnings;
    if (content !== text()) return;
    mistake = found[0]?.severity === "ERROR";
    if (mistake) own.mark([found[0].line], "bad");
    const line = (issue) => {
      const onclick = () => (own.goTo ? own.goTo(issue) : own.mark([issue.line], "warn", { reveal: true }));
      return h(`button.${mistake ? "bad" : "warn"}`, { onclick }, `Line ${issue.line}: ${issue.description}`);
    };
    const clean = draft && `${error ? error.message : "No mistakes."} This browser keeps your edits until you publish.`;
    fill(issues, found.length ? found.map(line) : clean && h("p", clean)).hidden = !issues.firstChild;
    draw();
  }

  function startPublishing() {
    const published = draft ?? { text: text(), base: null };
    return publish(database, published, name(), () => {
      report = { ...report, source: published.text, warnings: [] };
      if (draft?.text === published.text) forget();
      onpublish();
    });
  }

  async function showDifference(title, before, after, ...choice) {
    const diff = await database.post("compare-rules", { before: before ?? "", after: after ?? "" });
    dialog(title, diffView(diff), ...choice);
  }

  const failing = (error) => toast(error.message, "bad");
  const discard = () =>
    showDifference("Discard these edits?", draft.base, draft.text, "Discard", forget).catch(failing);
  const showTheirs = () =>
    showDifference("What was published meanwhile", draft.base, report.source, "Discard my edits", forget).catch(
      failing,
    );

  const publishing = h("button.primary", { onclick: startPublishing }, "Publish");
  const discarding = button("Discard", discard);
  const more = menu("More for the rules", [["download", "Download", () => download(name(), [text()])]]);
  const file = h("span.muted.mono");

  function draw() {
    const isEditing = database.writable && !viewed;
    const absent = report.open ? "every request is allowed" : "every request without a key is denied";
    const starter = database.writable && !draft ? " Here are some to start from." : "";
    publishing.disabled = mistake || !(draft || report.source === null);
    fill(file, name());
    fill(
      actions,
      !viewed && (draft ? badge("Unpublished", "warn") : report.source !== null && file),
      isEditing && [draft && discarding, publishing],
      !viewed && more,
    );
    fill(
      notices,
      report.error &&
        notice("bad", `The server's file has an error, so the earlier rules still apply.\n${report.error}`),
      report.source === null && notice("info", `No rules are in force, so ${absent}.${starter}`),
      viewed && notice("info", viewed, button(draft ? "Back to my edits" : "Show the rules in force", back)),
      draft &&
        draft.base !== report.source &&
        notice(
          "warn",
          "Other rules have been published since you began editing.",
          button("Show what changed", showTheirs),
        ),
    );
    fill(body, (viewed ? other : own).element, !viewed && issues);
  }

  function back() {
    viewed = null;
    draw();
    onreturn();
  }

  const element = card("Rules", actions, notices, body);
  element.classList.add("workbench");
  element.onkeydown = (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (publishing.isConnected) publishing.click();
  };

  return {
    element,
    back,
    /** The unpublished text, if there is any. */
    edits: () => draft?.text,

    update(next) {
      const isNew = next.source !== report?.source;
      const isWarned = JSON.stringify(next.warnings) !== JSON.stringify(report?.warnings);
      const isOtherwise = next.error !== report?.error || next.open !== report?.open || next.file !== report?.file;
      report = next;
      if (draft?.text === report.source) forget();
      else if (isNew || isWarned || isOtherwise) adopt(draft);
    },

    /** Show some rules, with a tone on some lines. `why` explains them, if they are not the ones being worked on. */
    show(source, why, lines, tone, options = { reveal: true }) {
      viewed = source === text() ? null : source === report.source ? "These are the rules in force." : why;
      if (viewed) other.show(source);
      draw();
      (viewed ? other : own).mark(lines, tone, options);
    },
  };
}
