// A collection as a table that is filtered, sorted and paged by the server.

import { fill, h } from "../lib/dom.js";
import { number, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { listIn } from "../lib/route.js";
import { empty, iconButton, problem } from "../lib/widgets.js";
import { filterList, firstOrder, structuredQuery, typeHints } from "../query/clauses.js";
import { collectionActions } from "./actions.js";
import { deleteDocuments } from "./deleting.js";
import { exportFile } from "./files.js";
import { Grid } from "./grid.js";
import { collectionOf, idOf, parentOf } from "./paths.js";

const PAGE_ROWS = 50;

/** One of the Data page's views. */
export function tableView({ database, params, changed }) {
  let state = {
    where: listIn(params.where),
    order: listIn(params.order),
    page: Math.max(0, parseInt(params.page) || 0),
  };
  let collection = null;
  let grid;
  let latest = 0;
  let explained; // what the notices are about

  const [header, notices, body] = [h("header"), h("div.stack.tight.notices"), h("div.scroll")];
  const filters = h("form.filters");
  const [range, selection] = [h("span", { role: "status" }), h("div.row.grow")];
  const previous = iconButton("previous", "Previous page", () => change({ page: state.page - 1 }));
  const next = iconButton("next", "Next page", () => change({ page: state.page + 1 }));

  function change(settings) {
    state = { ...state, page: 0, ...settings };
    if (settings.where) grid.clearSelection();
    changed();
    body.ariaBusy = true;
    refresh().then(() => (body.scrollTop = 0));
  }

  function drawFilters() {
    const list = filterList(database, state.where, () => filters.requestSubmit());
    filters.onsubmit = (event) => {
      event.preventDefault();
      try {
        change({ where: list.read() });
      } catch (error) {
        fill(notices, problem(error));
      }
      explained = null;
    };
    fill(filters, list.element, h("button.primary", "Apply"));
  }

  function drawSelection(paths) {
    const what = plural(paths.length, "document");
    const action = (symbol, text, onclick) => h("button.quiet", { onclick }, icon(symbol), text);
    const remove = () => deleteDocuments(database, paths, () => grid.clearSelection());
    fill(
      selection,
      paths.length > 0 && [
        h("strong", `${number(paths.length)} selected`),
        action("download", "Export", () => exportFile(database, paths, what, idOf(collection))),
        database.writable && action("trash", "Delete", remove),
        action("close", "Clear", () => grid.clearSelection()),
      ],
    );
  }

  function drawNotices(rows) {
    const hints = typeHints(state.where, rows, (where) => drawFilters(change({ where })));
    const [[sorted] = ["__name__"]] = state.order;
    const note = sorted !== "__name__" && h("small.muted", `Sorting by ${sorted} leaves out documents that lack it.`);
    if (explained !== (explained = JSON.stringify([state, hints.length]))) fill(notices, hints, note);
  }

  async function refresh() {
    if (!collection) return;
    const ticket = ++latest;
    const [path, offset] = [parentOf(collection), state.page * PAGE_ROWS];
    try {
      const query = structuredQuery({ ...state, path: collection });
      const found = await database.post("rows", { path, query: { ...query, offset, limit: PAGE_ROWS + 1 } });
      if (ticket !== latest) return;
      const rows = found.slice(0, PAGE_ROWS);
      const nothing = state.page ? "No more documents" : state.where.length ? "Nothing matches" : "No documents";
      [previous.disabled, next.disabled] = [!state.page, found.length <= PAGE_ROWS];
      drawNotices(rows);
      grid.draw(rows, firstOrder(state));
      fill(body, grid.element, !rows.length && empty("file", nothing)).ariaBusy = false;
      const isLast = next.disabled && (rows.length > 0 || !offset);
      const total = isLast ? offset + rows.length : await database.post("count", { path, query });
      const span = rows.length ? `${number(offset + 1)}–${number(offset + rows.length)} of ` : "";
      if (ticket === latest) fill(range, span + plural(total, "document"));
    } catch (error) {
      if (ticket !== latest) return;
      fill(body, h("div.padded", problem(error))).ariaBusy = false;
      fill(range);
    }
  }

  function show(path) {
    if (collection) state = { where: [], order: [], page: 0 };
    collection = collectionOf(path);
    grid = new Grid(database, { sort: (order) => change({ order }), selected: drawSelection });
    const actions = collection && collectionActions(database, collection, refresh);
    fill(header, icon("folder"), h("h2", idOf(collection) ?? "Documents"), actions);
    fill(body, !collection && empty("folder", "No collection chosen"));
    fill(range);
    filters.hidden = previous.disabled = next.disabled = !collection;
    drawFilters();
    drawSelection([]);
    refresh();
  }

  const footer = h("footer.row", selection, range, previous, next);
  return {
    panes: h("section.pane.card.documents", { "aria-label": "Table" }, header, filters, notices, body, footer),
    show,
    state: () => state,
    refresh,
  };
}
