// Paths below a database's root, which is the empty path.

export const segments = (path) => (path ? path.split("/") : []);
export const join = (parent, child) => (parent ? `${parent}/${child}` : child);
export const parentOf = (path) => segments(path).slice(0, -1).join("/");
export const idOf = (path) => segments(path).at(-1) ?? null;
export const isCollection = (path) => segments(path).length % 2 === 1;
