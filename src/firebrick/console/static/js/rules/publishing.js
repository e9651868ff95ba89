// The dialogs that put rules in force. Each shows the difference first, and fails if the rules move on from that.

import { dialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { labelled } from "../lib/widgets.js";
import { diffView } from "./editor.js";

/** `cautions()` is asked after each dry run, so that it speaks of the same rules as the difference, or of later ones. */
async function review(database, { title, action, resource, request, cautions, done }) {
  const preview = h("div.stack.tight");
  const note = h("input", { maxlength: 500, placeholder: "What changed, and why", autofocus: true });
  let baseVersion;

  async function rehearse() {
    const outcome = await database.own("POST", resource, { ...request, dryRun: true });
    const warnings = outcome.warnings.map(({ line, description }) => `Line ${line}: ${description}`);
    const notices = [...(await cautions()), ...warnings].filter(Boolean).map((text) => h("p.notice.warn", text));
    preview.replaceChildren(...notices, diffView(outcome.diff));
    baseVersion = outcome.version;
  }

  async function submit() {
    try {
      const { version } = await database.own("POST", resource, { ...request, message: note.value, baseVersion });
      toast(`Version ${version} is in force`);
      done();
    } catch (error) {
      if (error.status !== "ABORTED") throw error;
      await rehearse();
      throw new Error(`${error.message} Look at the new difference above, and then try again.`);
    }
  }

  try {
    await rehearse();
    if (!document.querySelector("dialog")) dialog(title, [preview, labelled("Note", note)], action, submit);
  } catch (error) {
    toast(error.message, "bad");
  }
}

async function fileCaution(database) {
  const { versions, inForce } = await database.report("rules/versions");
  const { how, file } = versions.find(({ number }) => number === inForce) ?? {};
  return how === "file" && `The server's file ${file} stays as it is. It applies again when its content changes.`;
}

export function publish(database, { text, base }, name, done) {
  async function cautions() {
    const { source } = await database.get("rules");
    const overtaken = "Other rules have been published since you began editing. Publishing yours undoes their changes.";
    return [source !== base && overtaken, await fileCaution(database)];
  }
  const request = { rules: { name, content: text } };
  return review(database, {
    title: "Publish the rules",
    action: "Publish",
    resource: "deploy",
    request,
    cautions,
    done,
  });
}

export function rollBack(database, version, done) {
  const cautions = async () => [await fileCaution(database)];
  const words = { title: `Roll back to version ${version}`, action: "Roll back" };
  return review(database, { ...words, resource: "rules:rollback", request: { version }, cautions, done });
}
