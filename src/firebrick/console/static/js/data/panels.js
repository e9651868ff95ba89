// A collection as a list of ids, beside the document that is chosen.

import { toast } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { go, oneOf } from "../lib/route.js";
import { textInput } from "../lib/widgets.js";
import { collectionActions } from "./actions.js";
import { FORMS, showDocument } from "./document.js";
import { IdList, placeholder } from "./list.js";
import { collectionOf, idOf, join, pastedPlace } from "./paths.js";
import { searchBox } from "./search.js";

/** One of the Data page's views. */
export function panelsView({ database, params, open, changed }) {
  let form = oneOf(FORMS, params.as);
  let collection = null;
  let refreshDocument;

  const documents = new IdList("Documents", {
    load: async (start, inclusive, limit) =>
      collection ? database.get("children", { path: collection, start, inclusive, limit }) : [],
    choose: (id, inPassing) => open(join(collection, id), inPassing),
    placeholder: placeholder("file", "No documents"),
  });
  const header = h("header");
  const details = h("section.pane.card.document", { "aria-label": "Document" });
  const jump = textInput("Jump to id", {
    oninput: () => jump.value.includes("/") || documents.startAt(jump.value),
    onkeydown: ({ key }) => key === "Enter" && openMatch(jump.value).catch((error) => toast(error.message, "bad")),
  });

  const search = searchBox(database, open, (isShowing) => (jump.hidden = documents.element.hidden = isShowing));

  async function openMatch(text) {
    if (text.includes("/")) return go("data", pastedPlace(text));
    for (const start of collection ? new Set([text, text.trim()]) : []) {
      const [first] = await database.get("children", { path: collection, start, limit: 1 });
      if (!first?.id.startsWith(start)) continue;
      documents.startAt((jump.value = start));
      return open(join(collection, first.id));
    }
    toast(`No id here starts with "${text}".`, "warn");
  }

  function show(path) {
    const chosen = path !== collectionOf(path) && path;
    if (collection !== collectionOf(path)) {
      collection = collectionOf(path);
      documents.startAt((jump.value = ""));
      search.within(collection);
      if (chosen) documents.reveal(idOf(path), () => documents.startAt((jump.value = idOf(path))));
      const title = h("h2", idOf(collection) ?? "Documents");
      fill(header, icon("folder"), title, collection && collectionActions(database, collection));
    }
    documents.select(chosen && idOf(chosen));
    search.select(chosen);
    refreshDocument = showDocument(details, database, chosen, form, (choice) => changed((form = choice)));
  }

  return {
    panes: [h("section.pane.card.documents", header, search.input, search.results, jump, documents.element), details],
    show,
    state: () => ({ as: form === "json" && form }),
    refresh: () => Promise.all([documents.refresh(), refreshDocument()]),
  };
}
