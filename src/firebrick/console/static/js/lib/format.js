// Numbers and times for people.

export const number = (value) => Number(value).toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

export const plural = (count, one, many = `${one}s`) => `${number(count)} ${Number(count) === 1 ? one : many}`;

export function duration(seconds) {
  if (seconds < 0.001) return `${number(seconds * 1e6)} µs`;
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  return seconds < 120 ? `${number(seconds)} s` : `${number(seconds / 60)} min`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${number(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Text as one argument of a command. */
export const shellWord = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

export const timeOfDay = (date) => date.toLocaleTimeString("en-GB");

export const dateAndTime = (date) => `${date.toLocaleDateString("en-GB", { dateStyle: "medium" })}, ${timeOfDay(date)}`;

export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

/** `COLLECTION_GROUP` and `collection_group` become `Collection group`. */
export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replace(/[_-]/g, " ");
