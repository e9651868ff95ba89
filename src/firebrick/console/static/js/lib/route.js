// Addresses look like `#/data?db=projects/p/databases/(default)&path=users/ann`, so that every view can be linked to.
// A page draws itself from its parameters alone. That is all that reloading, Back and Forward need.

export function currentRoute() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page: page || "data", params: Object.fromEntries(new URLSearchParams(search)) };
}

/** A link to a page. It stays in the current database unless `params.db` names another. Lists go in as JSON. */
export function href(page, params = {}) {
  const given = Object.entries({ db: currentRoute().params.db, ...params })
    .map(([name, value]) => [name, Array.isArray(value) ? value.length && JSON.stringify(value) : value])
    .filter(([, value]) => value);
  return `#/${page}?${String(new URLSearchParams(given)).replaceAll("%2F", "/")}`;
}

export const go = (page, params) => location.assign(href(page, params));

/** Change the address without drawing the page again or adding to the history. */
export const remember = (page, params) => history.replaceState(null, "", href(page, params));

/** The same, but as a step that Back undoes. */
export function step(page, params) {
  if (href(page, params) !== location.hash) history.pushState(null, "", href(page, params));
}

/** A parameter that must be one of the keys of `choices`. */
export const oneOf = (choices, given, otherwise = Object.keys(choices)[0]) =>
  Object.hasOwn(choices, given) ? given : otherwise;

/** A parameter that holds a list. */
export function listIn(given = "[]") {
  try {
    return [...JSON.parse(given)];
  } catch {
    throw new Error("This link is incomplete. Copy all of it.");
  }
}
