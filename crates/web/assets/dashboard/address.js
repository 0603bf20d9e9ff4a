// Routing. The URL fragment, such as `#/queue?q=train`, holds all view state, so any view can be linked.

/** @typedef {Record<string, string | number | boolean | null>} QueryValues */

export function getRoute(url = location.hash) {
  const [, page = "", query = ""] = url.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { page: page || "overview", query: new URLSearchParams(query) };
}

/**
 * Builds the URL of `page`. Omits `values` that are empty, false or null.
 * @param {string} page
 * @param {QueryValues} [values]
 */
export function buildUrl(page, values = {}) {
  const entries = Object.entries(values).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(entries.map(([name, value]) => [name, String(value)])).toString();
  return `#/${page}${query && "?"}${query}`;
}

/**
 * Builds the current URL with `changes` applied and pagination reset.
 * @param {QueryValues} changes
 */
export function buildUpdatedUrl(changes) {
  const { page, query } = getRoute();
  return buildUrl(page, { ...Object.fromEntries(query), page: null, ...changes });
}

/** Moves a token from the URL to local storage, so that it is not copied or bookmarked. */
export function saveTokenFromUrl() {
  const [, token] = location.hash.match(/^#token=(.*)/) ?? [];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", buildUrl("overview"));
}
