// DOM construction. Strings are never parsed as HTML, so user input cannot inject markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * Creates an element, as in `h("p.note", { title }, "text")`. An attribute that starts with `--`
 * is a CSS variable. Attributes and children that are false, null or undefined are omitted.
 * @param {string} selector
 * @param {Attributes} [attributes]
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat(2).filter(isPresent)) {
    element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @param {unknown} value */
function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/**
 * @param {string} title
 * @param {Child} note
 * @param {...Child} children
 */
export function renderCard(title, note, ...children) {
  const id = title.toLowerCase().replace(/\W+/g, "-");
  const header = h("header", {}, h("h2", {}, title), note ? h("p.note", {}, note) : null);
  return h("section.card", { id }, header, ...children);
}

/**
 * A heading that starts with `>` right-aligns its column. The first cell of a row is its header.
 * @param {(string | HTMLElement)[]} headings An element must be a `th`.
 * @param {Child[][]} rows
 */
export function renderTable(headings, rows) {
  const isNumber = headings.map((item) =>
    typeof item === "string" ? item[0] === ">" : item.matches(".number"),
  );
  const getCellSelector = (/** @type {string} */ tag, /** @type {number} */ column) =>
    isNumber[column] ? `${tag}.number` : tag;
  const head = headings.map((item, column) =>
    typeof item === "string"
      ? h(getCellSelector("th", column), { scope: "col" }, item.replace(/^>/, ""))
      : item,
  );
  const body = rows.map(([first, ...rest]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, first),
      rest.map((item, index) => h(getCellSelector("td", index + 1), {}, item)),
    ),
  );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** @param {string} text */
export function renderEmptyState(text) {
  return h("p.empty", {}, text);
}
