// Line icons on a 24-unit grid, each a single path.

const PATHS = {
  data: "M4 6c0-4 16-4 16 0s-16 4-16 0v12c0 4 16 4 16 0V6M4 12c0 4 16 4 16 0",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  pipeline: "M3 5h18l-7 8v6l-4 2v-8z",
  index: "M4 6h10M4 12h7M4 18h4M18 6v13M14.5 15.5L18 19l3.5-3.5",
  shield: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6zM9 12l2 2l4-4",
  bolt: "M13 3L5 14h6l-1 7l9-11h-6z",
  heat: "M4 4h16v16H4zM4 9.3h16M4 14.7h16M9.3 4v16M14.7 4v16",
  pulse: "M3 12h4l3-7l4 14l3-7h4",
  write: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  bill: "M6 3h12v18l-3-2l-3 2l-3-2l-3 2zM9 8h6M9 12h6",
  cluster: "M4 4h16v6H4zM4 14h16v6H4zM7.5 7h.01M7.5 17h.01",
  users: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4 20c1-7 15-7 16 0",
  folder: "M3 6h6l2 2h10v11H3z",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  check: "M5 12.5l4.5 4.5L19 7.5",
  play: "M7 5l12 7l-12 7z",
  theme: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  leave: "M10 4H5v16h5M15 8l4 4l-4 4M19 12H9",
  upload: "M12 16V4M7 9l5-5l5 5M4 16v4h16v-4",
  download: "M12 4v12M7 11l5 5l5-5M4 16v4h16v-4",
  more: "M11 5a1 1 0 1 0 2 0a1 1 0 1 0-2 0M11 12a1 1 0 1 0 2 0a1 1 0 1 0-2 0M11 19a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  previous: "M15 5l-7 7l7 7",
  next: "M9 5l7 7l-7 7",
  clock: "M3.5 12a8.5 8.5 0 1 0 17 0a8.5 8.5 0 1 0-17 0M12 7v5l3 2",
  chart: "M4 20h16M7 16v-5M12 16V5M17 16V8",
  archive: "M3 5h18v4H3zM5 9v11h14V9M10 13h4",
  key: "M4 16a4 4 0 1 0 8 0a4 4 0 1 0-8 0M11 13l9-9M16 8l3 3",
  history: "M4 5v5h5M4.5 10A8 8 0 1 1 5 16M12 8v4l3 2",
  refresh: "M20 5v5h-5M19.5 10A8 8 0 1 0 19 16",
};

const SVG = "http://www.w3.org/2000/svg";

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  const attributes = {
    viewBox: "0 0 24 24",
    width: 16,
    height: 16,
    fill: "none",
    stroke: "currentColor",
    "aria-hidden": true,
    "stroke-width": 1.8,
    "stroke-linecap": "round",
    "stroke-linejoin": "round",
  };
  for (const [key, value] of Object.entries(attributes)) svg.setAttribute(key, value);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
