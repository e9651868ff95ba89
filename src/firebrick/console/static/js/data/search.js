// A box that searches a collection's text, and its best matches.

import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { empty, problem, textInput } from "../lib/widgets.js";
import { call, ordering } from "../query/pipeline-text.js";
import { idOf, pathOf } from "./paths.js";

const HITS_SHOWN = 50;
const EXCERPT_CHARACTERS = 160;
const LEAD_CHARACTERS = 30; // of an excerpt, before the word that was found
const CLUE_CHARACTERS = 4; // of a word, which its other forms are likely to share
const HELP = 'Press Enter to search: words, "a phrase", one OR other, pre*, -without';

function stages(collection, text) {
  const best = ordering("descending", call("score", []));
  const query = call("document_matches", [{ stringValue: text }]);
  return [
    { name: "collection", args: [{ referenceValue: `/${collection}` }] },
    { name: "search", options: { query, sort: best, limit: { integerValue: HITS_SHOWN + 1 } } },
  ];
}

const stringsIn = ({ stringValue, mapValue, arrayValue }) =>
  stringValue === undefined
    ? Object.values(mapValue?.fields ?? arrayValue?.values ?? {}).flatMap(stringsIn)
    : [stringValue];

/** The server does not say where a text matched, so this shows the first place that looks like it. */
function excerpt(fields, text) {
  const clues = (text.toLowerCase().match(/[\p{L}\p{N}\p{M}]+/gu) ?? []).map((word) => word.slice(0, CLUE_CHARACTERS));
  const strings = stringsIn({ mapValue: { fields } });
  const [found, at] = clues
    .flatMap((clue) => strings.map((string) => [string, string.toLowerCase().indexOf(clue)]))
    .find(([, place]) => place >= 0) ?? [strings[0] ?? "", 0];
  const start = Math.max(0, at - LEAD_CHARACTERS);
  return (start ? "…" : "") + found.slice(start, start + EXCERPT_CHARACTERS);
}

/** `open(path)` is called for a match that is chosen, and `showing(bool)` when the results come and go. */
export function searchBox(database, open, showing) {
  let collection = null;
  let chosen = null;
  let latest = 0;

  const results = h("div.scroll.hits", { role: "region", "aria-label": "Search results", hidden: true });
  const input = textInput("Search text", {
    type: "search",
    title: HELP,
    oninput: () => input.value || show(),
    onkeydown: ({ key, isComposing }) => key === "Enter" && !isComposing && search(input.value),
  });

  function show(...content) {
    latest++;
    showing(!(fill(results, content).hidden = !content.length));
    select(chosen);
  }

  function hit({ name, fields }, text) {
    const path = pathOf(name);
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      open(path);
    }
    const parts = [
      h("span.mono", { dir: "auto" }, idOf(path)),
      h("small.muted", { dir: "auto" }, excerpt(fields, text)),
    ];
    return h("a", { href: href("data", { path }), "data-path": path, onclick }, parts);
  }

  async function search(text) {
    if (!text.trim()) return show();
    const status = (message) => h("small.muted", { role: "status" }, message);
    show(status("Searching…"));
    const ticket = latest;
    try {
      const structuredPipeline = { pipeline: { stages: stages(collection, text) } };
      const found = (await database.call("executePipeline", { structuredPipeline })).flatMap(
        (part) => part.results ?? [],
      );
      if (ticket !== latest) return;
      if (!found.length) return show(empty("search", "Nothing matches"));
      const count = found.length > HITS_SHOWN ? `The best ${HITS_SHOWN}` : plural(found.length, "document");
      show(status(count), ...found.slice(0, HITS_SHOWN).map((each) => hit(each, text)));
    } catch (error) {
      if (ticket === latest) show(h("div.padded", problem(error)));
    }
  }

  function select(path) {
    chosen = path;
    for (const link of results.querySelectorAll("a")) link.ariaCurrent = link.dataset.path === path ? "true" : null;
  }

  function within(path) {
    input.disabled = !(collection = path);
    input.value = "";
    show();
  }

  return { input, results, within, select };
}
