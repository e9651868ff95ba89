// Browsing and editing: collections, beside one of two views of a collection, all kept live.
//
// A view is made with `open(path)` to go somewhere, and `changed()` to say that its `state()` belongs in the address. It
// has `panes`, `show(path)` and `refresh()`.

import { databaseActions } from "../data/actions.js";
import { addDocument } from "../data/dialogs.js";
import { IdList, placeholder } from "../data/list.js";
import { panelsView } from "../data/panels.js";
import {
  collectionOf,
  idOf,
  isCollection,
  join,
  parentOf,
  pastedPlace,
  segments,
  withoutOuterSlashes,
} from "../data/paths.js";
import { tableView } from "../data/table.js";
import { toast } from "../lib/dialog.js";
import { fill, h, repeat, rest } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { go, href, oneOf, remember, step } from "../lib/route.js";
import { badge, iconButton, pageHeader, segmented, textInput } from "../lib/widgets.js";

const VIEWS = { panels: "Panels", table: "Table" };
const REST_SECONDS = 0.3; // between refreshes, however busy the data is
const ONE_PANE = matchMedia("(max-width: 720px)"); // as in data.css

export default function dataPage({ database, params, signal }) {
  const opened = withoutOuterSlashes(params.path ?? "");
  const parent = parentOf(collectionOf(opened));
  const kind = oneOf(VIEWS, params.view);
  const inView = kind === "table" && { view: kind };
  let chosen = null;

  const children = (start, inclusive, limit) => database.get("children", { path: parent, start, inclusive, limit });
  const collections = new IdList("Collections", {
    load: children,
    choose: (id, inPassing) => open(join(parent, id), inPassing),
    placeholder: placeholder("folder", "No collections"),
  });
  const address = () => ({ path: chosen, ...inView, ...view.state() });
  const changed = () => step("data", address());
  const view = (inView ? tableView : panelsView)({ database, params, open, changed });
  const crumbs = h("nav.crumbs", { "aria-label": "Path" });
  const status = h("span", { role: "status" });
  const header = h(
    "header",
    parent && icon("file"),
    h("h2", idOf(parent) ?? "Collections"),
    database.writable && iconButton("plus", "Start a collection here", () => addDocument(database, parent)),
    !parent && databaseActions(database),
  );
  const browser = h(`div.browser.card.as-${kind}`, h("section.pane.card", header, collections.element), view.panes);

  function crumb(name, depth) {
    const path = segments(chosen).slice(0, depth).join("/");
    return h("a", { href: href("data", { path, ...((!path || isCollection(path)) && inView) }), dir: "auto" }, name);
  }

  /** A place that is only passed, as with the arrow keys, is no step for Back. */
  function open(path, inPassing) {
    if (path === chosen) return;
    view.show((chosen = path));
    (inPassing ? remember : step)("data", address());
    fill(
      crumbs,
      crumb(database.project, 0),
      segments(path).map((name, at) => ["›", crumb(name, at + 1)]),
    );
    collections.select(idOf(collectionOf(path)));
    browser.dataset.at = !path ? "root" : isCollection(path) ? "collection" : "document";
  }

  let since = null;
  async function follow() {
    try {
      since = await database.changes(parent, since, signal);
      fill(status, badge("Live", "good"));
      const began = performance.now();
      await Promise.all([collections.refresh(), view.refresh()]);
      if (inView) await rest((3 * (performance.now() - began)) / 1000); // a costly query must not keep the server busy
    } catch {
      fill(status, badge("Reconnecting", "warn"));
      since = null;
    }
  }

  open(inView ? collectionOf(opened) : opened, true);
  if (!opened && !ONE_PANE.matches)
    children("", true, 1).then(
      ([first]) => first && !signal.aborted && !chosen && open(first.id, true),
      () => {},
    );
  repeat(REST_SECONDS, signal, follow);

  const views = segmented("View", VIEWS, kind, (choice) =>
    go("data", { path: chosen, view: choice === "table" && choice }),
  );
  const openPasted = async (text) => go("data", pastedPlace(text));
  const goTo = textInput("Go to path", {
    onkeydown: ({ key }) =>
      key === "Enter" && openPasted(goTo.value).catch(() => toast("That link is incomplete.", "bad")),
  });
  return [pageHeader("Data", crumbs, status, views, goTo), browser];
}
