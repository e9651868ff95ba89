// From cold to hot: near black, violet, red, orange, white. Lightness rises all the way, so it reads without colour.

const STOPS = [
  [13, 10, 24],
  [58, 18, 92],
  [134, 34, 106],
  [206, 62, 70],
  [247, 133, 38],
  [251, 208, 84],
  [255, 253, 235],
];

/** The red, green and blue for a heat from 0 to 1. */
export function colour(heat) {
  const position = Math.min(heat, 1) * (STOPS.length - 1);
  const below = Math.min(Math.floor(position), STOPS.length - 2);
  return STOPS[below].map((part, at) => part + (STOPS[below + 1][at] - part) * (position - below));
}

export const GRADIENT = `linear-gradient(to right, ${STOPS.map((stop) => `rgb(${stop})`).join(", ")})`;

/**
 * The value that is drawn white. One extreme cell must not leave all others dark, so the hottest few are ignored;
 * and even traffic must not glare, so white is several times the typical cell.
 */
export function whitePoint(cells) {
  const warm = Float64Array.from(cells.filter(Boolean)).sort();
  return warm.length ? Math.max(warm[Math.floor(warm.length * 0.99)], 5 * warm[warm.length >> 1]) : 1;
}

export const heatOf = (value, white) => (value ? 0.06 + 0.94 * (value / white) ** 0.7 : 0);
