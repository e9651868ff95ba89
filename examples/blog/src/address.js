// Addresses have the form #/SCREEN/ID?after=CURSOR. Anyone can type one, so each part is checked before it is used.
import { Timestamp } from "firebase/firestore";

/** Whether Firestore takes this text for a document's id. */
export const isId = (text) => /^(?!\.\.?$|__)[^/\p{Cc}]{1,300}$/u.test(text);

export const link = (screen, id) => `#/${screen}/${encodeURIComponent(id)}`;

/** This screen's first page, and its page after a post. The id tells apart posts of the same instant. */
export const firstPage = () => location.hash.split("?")[0] || "#/";
export const pageAfter = ({ createdAt, id }) =>
  `${firstPage()}?${new URLSearchParams({ after: `${createdAt.seconds}_${createdAt.nanoseconds}_${id}` })}`;

function cursor(text) {
  const [, seconds, nanoseconds, id] = text.match(/^(\d{1,11})_(\d{1,9})_(.+)$/) ?? [];
  return id && isId(id) ? [new Timestamp(Number(seconds), Number(nanoseconds)), id] : null;
}

/** The parts of the current address. There is no `screen` if it makes no sense. */
export function address() {
  const [, screen, id = "", search] = location.hash.match(/^#?\/?(\w*)(?:\/([^/?]*))?\/?(\?.*)?$/) ?? [];
  try {
    return { screen, id: decodeURIComponent(id), after: cursor(new URLSearchParams(search).get("after") ?? "") };
  } catch {
    return {}; // a stray % sign
  }
}
