// Browsing and editing: collections, their documents, and one document, all kept live.

import { addDocument } from "../data/dialogs.js";
import { showDocument } from "../data/document.js";
import { IdList } from "../data/list.js";
import { idOf, isCollection, join, parentOf, segments } from "../data/paths.js";
import { fill, h, repeat } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { go, href, remember } from "../lib/route.js";
import { badge, empty, iconButton, pageHeader, problem, textInput } from "../lib/widgets.js";

const REST_SECONDS = 0.3; // between refreshes, however busy the data is

function breadcrumbs(database, path) {
  const parts = segments(path);
  const link = (name, depth) => h("a", { href: href("data", { path: parts.slice(0, depth).join("/") }) }, name);
  return [link(database.project, 0), parts.map((name, at) => ["›", link(name, at + 1)])];
}

export default function dataPage({ database, params, signal }) {
  const opened = (params.path ?? "").replace(/^\/|\/$/g, "");
  let collection = isCollection(opened) ? opened : parentOf(opened);
  let chosen = null;
  let refreshDocument;
  const parent = parentOf(collection);

  const children = (path, start, inclusive, limit) => database.get("children", { path, start, inclusive, limit });
  const placeholder =
    (...message) =>
    (error) =>
      error ? h("div.padded", problem(error)) : empty(...message);
  const collections = new IdList("Collections", {
    load: (...page) => children(parent, ...page),
    choose: (id) => open(join(parent, id)),
    placeholder: placeholder("folder", "No collections"),
  });
  const documents = new IdList("Documents", {
    load: async (...page) => (collection ? children(collection, ...page) : []),
    choose: (id) => open(join(collection, id)),
    placeholder: placeholder("file", "No documents"),
  });
  const details = h("section.pane.card", { "aria-label": "Document" });
  const crumbs = h("nav.crumbs", { "aria-label": "Path" });
  const documentsHeader = h("header");
  const jump = textInput("Jump to id", { oninput: () => documents.startAt(jump.value) });
  const status = h("span", { role: "status" });

  function open(path) {
    if (path === chosen) return;
    const inCollection = isCollection(path) || !path;
    if (inCollection || chosen === null) {
      collection = inCollection ? path : parentOf(path);
      documents.startAt((jump.value = ""));
      if (!inCollection) documents.reveal(idOf(path), () => documents.startAt((jump.value = idOf(path))));
    }
    chosen = path;
    remember("data", { path });
    fill(crumbs, breadcrumbs(database, path));
    fill(
      documentsHeader,
      icon("folder"),
      h("h2", idOf(collection) ?? "Documents"),
      collection && [
        iconButton("search", "Query this collection", () => go("query", { from: collection })),
        iconButton("plus", "Add document", () => addDocument(database, collection)),
      ],
    );
    collections.select(idOf(collection));
    documents.select(inCollection ? null : idOf(path));
    refreshDocument = showDocument(details, database, inCollection ? null : path);
  }

  let since = null;
  async function follow() {
    try {
      since = await database.changes(parent, since, signal);
      fill(status, badge("Live", "good"));
      await Promise.all([collections.refresh(), documents.refresh(), refreshDocument()]);
    } catch {
      fill(status, badge("Reconnecting", "warn"));
      since = null;
    }
  }

  open(opened);
  if (!opened)
    children("", "", true, 1).then(
      ([first]) => first && !signal.aborted && !chosen && open(first.id),
      () => {},
    );
  repeat(REST_SECONDS, signal, follow);

  const goTo = textInput("Go to path", { onkeydown: ({ key }) => key === "Enter" && go("data", { path: goTo.value }) });
  const collectionsHeader = h(
    "header",
    icon(parent ? "file" : "data"),
    h("h2", idOf(parent) ?? "Collections"),
    iconButton("plus", "Start a collection here", () => addDocument(database, parent)),
  );
  return [
    pageHeader("Data", crumbs, status, goTo),
    h(
      "div.browser.card",
      h("section.pane.card", collectionsHeader, collections.element),
      h("section.pane.card", documentsHeader, jump, documents.element),
      details,
    ),
  ];
}
