// Edits that are not published yet. The browser keeps them for each database, and all its tabs share them.

/** A draft is `{text, base}`, where `base` is the rules that were in force when the editing began, or null. */
export function draftStore(database, signal, onchangeElsewhere) {
  const key = `firebrick-rules ${location.pathname} ${database.name}`;
  const read = () => (database.writable ? JSON.parse(localStorage.getItem(key)) : null);
  addEventListener("storage", (event) => event.key === key && onchangeElsewhere(read()), { signal });
  return {
    read,
    write: (draft) => (draft ? localStorage.setItem(key, JSON.stringify(draft)) : localStorage.removeItem(key)),
  };
}
