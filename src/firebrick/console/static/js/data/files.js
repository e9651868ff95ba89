// The dialogs that export documents to a file and import them from one.

import { dialog, toast } from "../lib/dialog.js";
import { download, h } from "../lib/dom.js";
import { clip, number, plural } from "../lib/format.js";
import { checkbox, labelled, showResult } from "../lib/widgets.js";

const MIB = 2 ** 20;
const PART_CHARACTERS = MIB;
const FILE_BYTES = { lines: 200 * MIB, json: 4 * MIB }; // what a tab holds with ease, and what one request does

/** `paths` are collections, documents or the root. All are read at one moment. */
export function exportFile(database, paths, what, name) {
  const all = checkbox("With subcollections", { checked: true });
  const help = h(
    "p.muted",
    "One document on each line, as JSON. The console and ",
    h("code", "firebrick import"),
    " read it back.",
  );

  async function submit({ signal, progress }) {
    const parts = [];
    let total = 0;
    let time;
    for (const path of paths) {
      for (let after = ""; after !== null;) {
        const part = await database.get("export", { path, recursive: all.input.checked, time, after });
        signal.throwIfAborted();
        ({ time, after } = part);
        parts.push(new Blob([part.lines]));
        progress(`Read ${plural((total += part.count), "document")} so far…`);
      }
    }
    download(`${name}.jsonl`, parts);
    toast(`Exported ${plural(total, "document")}`);
  }

  dialog(`Export ${what}`, [help, all.element], "Export", submit, { onlyReads: true });
}

/** A file as the bodies of requests. */
async function partsOf(file) {
  const format = /\.(jsonl|ndjson)$/i.test(file.name) ? "lines" : "json";
  if (file.size > FILE_BYTES[format]) {
    const other = format === "json" ? "Put one document on each line of a .jsonl file." : "Use firebrick import.";
    throw new Error(`The console takes up to ${FILE_BYTES[format] / MIB} MiB of such a file. ${other}`);
  }
  const text = await file
    .arrayBuffer()
    .then((bytes) => new TextDecoder("utf-8", { fatal: true }).decode(bytes))
    .catch(() => Promise.reject(new Error("This file cannot be read as UTF-8 text.")));
  if (format === "json") return [{ format, text }];
  const parts = [];
  for (let start = 0, line = 1; start < text.length;) {
    const part = text.slice(start, text.indexOf("\n", start + PART_CHARACTERS) + 1 || text.length);
    parts.push({ format, text: part, first_line: line });
    start += part.length;
    line += part.split("\n").length - 1;
  }
  return parts;
}

/** All of a file is checked before any is written. `path` is the collection for documents that name none. */
export function importFile(database, path) {
  const preview = h("div.stack.tight", { "aria-live": "polite" });
  const replace = checkbox("Replace documents that already exist");
  let checked;

  async function check(file) {
    const parts = await partsOf(file);
    const found = [];
    for (const part of parts) found.push(await database.post("check-import", { ...part, path }));
    const sum = (name) => found.reduce((total, each) => total + each[name], 0);
    if (!sum("count")) throw new Error("This file holds no documents.");
    const all = (name) => [...new Set(found.flatMap((each) => each[name]))];
    if (all("databases").length > 1)
      throw new Error("This file holds several databases, which would be mixed up here. Use firebrick import.");
    return { parts, count: sum("count"), existing: sum("existing"), collections: all("collections").join(", ") };
  }

  function onchange({ target: { files } }) {
    replace.input.checked = false;
    preview.replaceChildren(files.length ? "Checking the file…" : "");
    if (!files.length) return;
    checked = check(files[0]);
    showResult(preview, async () => {
      const { count, existing, collections } = await checked;
      const summary = `${plural(count, "document")} in ${clip(collections, 200)}. Already here: ${number(existing)}.`;
      return [h("p.notice.info", summary), existing > 0 && replace.element];
    });
  }

  async function submit({ signal, progress }) {
    const { parts, count } = await checked;
    let written = 0;
    for (const part of parts) {
      try {
        if (signal.aborted) throw new Error("Stopped.");
        written += await database.post("import-file", { ...part, path, replace: replace.input.checked });
      } catch (error) {
        throw new Error(`${error.message} At least ${plural(written, "document was", "documents were")} written.`);
      }
      progress(`Wrote ${number(written)} of ${plural(count, "document")}…`);
    }
    toast(
      `Imported ${plural(written, "document")}${written < count ? `, and left ${number(count - written)} unchanged` : ""}`,
    );
  }

  const file = h("input", { type: "file", accept: ".json,.jsonl,.ndjson", required: true, onchange });
  const plain = path && ` Plain JSON objects go into ${path}, each under its "id" if it has one.`;
  const help = h("p.muted", "The documents of an export go back to their own paths.", plain);
  dialog("Import documents", [help, labelled("JSON or JSON Lines file", file), preview], "Import", submit);
}
