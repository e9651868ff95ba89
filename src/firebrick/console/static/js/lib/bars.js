// A bar chart over days.

import { fill, h } from "./dom.js";

/** `points` are `[label, amount]`, with null where nothing is known. The heading tells of the bar that is pointed at. */
export function bars(title, summary, points, format) {
  const most = Math.max(1, ...points.map(([, amount]) => amount));
  const figure = h("span.muted", summary);
  const bar = ([label, amount]) => {
    const filled = h("span");
    filled.style.height = amount ? `max(2px, ${(100 * amount) / most}%)` : 0;
    const onpointerenter = () => fill(figure, `${label}: ${amount === null ? "not measured" : format(amount)}`);
    return h("div", { onpointerenter }, filled);
  };
  const onpointerleave = ({ pointerType }) => pointerType === "mouse" && fill(figure, summary);
  const plot = h("div.bars", { role: "img", "aria-label": `${title} by day`, onpointerleave }, points.map(bar));
  const top = points.some(([, amount]) => amount) ? format(most) : "";
  return h(
    "section.card.chart",
    h("header", h("h2", title), figure),
    h(
      "div.padded",
      h("small.muted", top),
      plot,
      h("small.muted", h("span", points[0][0]), h("span", points.at(-1)[0])),
    ),
  );
}
