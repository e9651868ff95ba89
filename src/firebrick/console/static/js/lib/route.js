// Addresses look like `#/data?db=projects/p/databases/(default)&path=users/ann`, so that every view can be linked to.

export function currentRoute() {
  const [, page, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { page: page || "data", params: Object.fromEntries(new URLSearchParams(search)) };
}

/** A link to a page. It stays in the current database unless `params.db` names another. */
export function href(page, params = {}) {
  const given = Object.entries({ db: currentRoute().params.db, ...params }).filter(([, value]) => value);
  return `#/${page}?${String(new URLSearchParams(given)).replaceAll("%2F", "/")}`;
}

export const go = (page, params) => location.assign(href(page, params));

/** Change the address without drawing the page again or adding to the history. */
export const remember = (page, params) => history.replaceState(null, "", href(page, params));
