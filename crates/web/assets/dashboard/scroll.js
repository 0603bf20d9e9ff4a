// The scroll position of each history entry. The browser cannot restore it, because a page is
// rendered only when its data arrives.

history.scrollRestoration = "manual";

/** The id of the history entry that is rendered. @type {string | undefined} */
let renderedEntryId;

/**
 * Calls `render`, and then scrolls to where the user left the current history entry.
 * @param {() => void} render
 * @param {() => void} scrollNewEntry Called instead if the entry is shown for the first time.
 */
export function renderWithScrollRestoration(render, scrollNewEntry) {
  if (history.state === null) history.replaceState(String(Math.random()), "");
  if (history.state === renderedEntryId) return render();
  saveScrollPosition();
  render();
  renderedEntryId = history.state;
  const position = sessionStorage.getItem(`scroll:${renderedEntryId}`);
  if (position === null) scrollNewEntry();
  else scrollTo(0, Number(position));
}

function saveScrollPosition() {
  if (renderedEntryId) sessionStorage.setItem(`scroll:${renderedEntryId}`, String(scrollY));
}

addEventListener("pagehide", saveScrollPosition);
