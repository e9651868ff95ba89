// Turns listeners into a plain object that stays up to date.
import { onSnapshot } from "firebase/firestore";

const plain = (snapshot) => ({ ...snapshot.data({ serverTimestamps: "estimate" }), id: snapshot.id });

/**
 * Listens to documents and queries, given by name. Once all have answered, and after every change, calls `show` with
 * an array for each query, an object or null for each document, or the error that refused it. Returns how to stop.
 */
export function live(sources, show) {
  const state = {};
  const update = (name, value) => {
    state[name] = value;
    if (Object.keys(sources).every((each) => each in state)) show(state);
  };
  const stops = Object.entries(sources).map(([name, source]) =>
    onSnapshot(
      source,
      (snapshot) => update(name, snapshot.docs?.map(plain) ?? (snapshot.exists() ? plain(snapshot) : null)),
      (error) => update(name, error),
    ),
  );
  return () => stops.forEach((stop) => stop());
}
