// Turns listeners into a plain object that stays up to date.
import { onSnapshot } from "firebase/firestore";

/** A `pending` document has a change that the server has not taken yet. If it is new, it lacks its derived fields. */
const plain = (snapshot) => ({
  ...snapshot.data({ serverTimestamps: "estimate" }),
  id: snapshot.id,
  pending: snapshot.metadata.hasPendingWrites,
});

/**
 * Listens to documents and queries, given by name, and returns how to stop. Once all have answered, and after every
 * change, calls `show` with an array for each query, and an object or null for each document. A source that
 * `mayBeRefused` gives its error instead.
 *
 * `show` also gets `cached`, which is true while any answer is only what this device has saved. Something that is
 * absent then may well exist.
 */
export function live(sources, show, { mayBeRefused = [] } = {}) {
  const values = {};
  const fromCache = {};

  function update(name, value, cached) {
    values[name] = value;
    fromCache[name] = cached;
    if (Object.keys(sources).every((each) => each in values)) show({ ...values, cached: Object.values(fromCache).includes(true) });
  }

  const stops = Object.entries(sources).map(([name, source]) =>
    onSnapshot(
      source,
      { includeMetadataChanges: true },
      (snapshot) =>
        update(name, snapshot.docs?.map(plain) ?? (snapshot.exists() ? plain(snapshot) : null), snapshot.metadata.fromCache),
      (error) => {
        if (error.code === "permission-denied" && mayBeRefused.includes(name)) update(name, error, false);
        else if (error.code !== "aborted") reportError(error); // signing out aborts every listener
      },
    ),
  );
  return () => stops.forEach((stop) => stop());
}
