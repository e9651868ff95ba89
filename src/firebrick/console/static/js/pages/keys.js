// The Key Visualizer.

import { Chart } from "../heatmap/chart.js";
import { GRADIENT, whitePoint } from "../heatmap/palette.js";
import { fill, h, repeat } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { go, listIn, oneOf, step } from "../lib/route.js";
import { empty, pageHeader, problem, segmented, select } from "../lib/widgets.js";

const SPACES = { documents: "Document keys", indexes: "Index keys" };
const METRICS = {
  documents: {
    operations: "All",
    reads: "Reads",
    writes: "Writes",
    queries: "Queries",
    latency: "Latency",
    slowest: "Slowest",
  },
  indexes: { operations: "All", writes: "Writes", queries: "Queries", latency: "Latency", slowest: "Slowest" },
};
const PERIODS = {
  600: "Last 10 minutes",
  1800: "Last 30 minutes",
  7200: "Last 2 hours",
  86400: "Last day",
  1209600: "Last 14 days",
};
const PATTERNS = [
  ["speckle", "Even speckle", "Traffic is spread over the keys. This is healthy."],
  ["diagonal", "A diagonal", "Sequential ids, or an indexed value that keeps rising."],
  ["line", "A horizontal line", "One hot document, or a narrow range of them."],
  ["surge", "Dark, then bright", "A sudden surge on one range of keys."],
];

export default function keysPage({ database, params, signal }) {
  const space = oneOf(SPACES, params.space);
  const view = { space, metric: oneOf(METRICS[space], params.metric), seconds: oneOf(PERIODS, params.seconds) };
  const zooms = listIn(params.zoom); // each is [start, end, low, high]
  let latest = 0;

  const inSeconds = () => ["latency", "slowest"].includes(view.metric);
  const amount = (value) => (inSeconds() ? duration(value) : `${number(value)}/s`);
  const chart = new Chart({
    describe: (value) =>
      value
        ? inSeconds()
          ? `${amount(value)}, ${view.metric === "latency" ? "on average" : "at worst"}`
          : `${number(value)} ${view.metric} a second`
        : "No traffic sampled",
    zoom: (box) => zooms.push(box) && moved(),
    open: (path) => go("data", { path }),
  });
  const body = h("div.heatmap-body");
  const metrics = h("span");
  const scale = h("span.scale");
  const hottest = h("span");
  const caption = h("span.grow");
  const zoomOut = h("button", { hidden: true, onclick: () => zooms.pop() && moved() }, "Zoom out");
  const period = select("Period", PERIODS, view.seconds);
  scale.style.background = GRADIENT;
  period.onchange = () => change({ seconds: period.value });
  chart.element.addEventListener("keydown", ({ key }) => key === "Escape" && zoomOut.click());

  function change(settings) {
    Object.assign(view, settings);
    if (!settings.metric) zooms.length = 0;
    if (!METRICS[view.space][view.metric]) view.metric = "operations";
    if (settings.space) drawMetrics();
    moved();
  }

  function moved() {
    step("keys", { ...view, zoom: zooms });
    load();
  }

  function drawMetrics() {
    fill(
      metrics,
      segmented("Metric", METRICS[view.space], view.metric, (metric) => change({ metric })),
    );
  }

  async function load() {
    const ticket = ++latest;
    zoomOut.hidden = !zooms.length;
    const [start, end, low, high] = zooms.at(-1) ?? [];
    const map = await database.get("heatmap", { ...view, start, end, low, high }).catch((error) => ({ error }));
    if (ticket !== latest) return;
    if (map.error) return fill(body, problem(map.error));
    if (!map.rows.length) {
      return fill(
        body,
        empty("heat", "No traffic in this period", "Use your app, or run ", h("code", "firebrick demo"), "."),
      );
    }
    const white = whitePoint(map.cells);
    chart.draw(map, white);
    if (!chart.element.isConnected) fill(body, chart.element);
    fill(hottest, amount(white));
    fill(
      caption,
      `${map.rows.length} key ranges × ${duration(map.column_seconds)} columns. Drag to zoom in, or click to open a key.`,
    );
  }

  drawMetrics();
  if (zooms.length) load();
  repeat(3, signal, () => zooms.length || chart.inUse || load());
  return [
    pageHeader("Key Visualizer", "Where traffic lands. Keys run down in storage order, and time runs across."),
    h(
      "div.row",
      segmented("Keys", SPACES, view.space, (space) => change({ space })),
      metrics,
      h("span.grow"),
      zoomOut,
      period,
    ),
    h("section.card.heatmap-card", body, h("footer.row", caption, "0", scale, hottest)),
    h(
      "ul.patterns",
      PATTERNS.map(([style, name, meaning]) =>
        h("li", h(`span.${style}`), h("div", h("strong", name), h("p.muted", meaning))),
      ),
    ),
  ];
}
