// DOM diffing. Updating only changed nodes preserves focus, input, selection and scroll position.

import { TimeChart } from "../shared/time-chart.js";

/**
 * Updates the children of `current` to match those of `target`. May move nodes out of `target`.
 * @param {Element} current
 * @param {Element} target
 */
export function patchChildren(current, target) {
  const [currentNodes, targetNodes] = [[...current.childNodes], [...target.childNodes]];
  currentNodes.slice(targetNodes.length).forEach((node) => node.remove());
  targetNodes.forEach((node, index) =>
    currentNodes[index] ? patchNode(currentNodes[index], node) : current.append(node),
  );
}

/**
 * @param {ChildNode} current
 * @param {ChildNode} target
 */
function patchNode(current, target) {
  if (current instanceof TimeChart && target instanceof TimeChart) {
    current.updateFrom(target);
  } else if (
    current instanceof HTMLElement &&
    target instanceof HTMLElement &&
    isSameElement(current, target)
  ) {
    patchAttributes(current, target);
    patchChildren(current, target);
  } else if (!current.isEqualNode(target)) {
    current.replaceWith(target);
  }
}

/**
 * @param {HTMLElement} first
 * @param {HTMLElement} second
 */
function isSameElement(first, second) {
  return first.tagName === second.tagName && first.id === second.id;
}

/**
 * @param {HTMLElement} current
 * @param {HTMLElement} target
 */
function patchAttributes(current, target) {
  for (const name of new Set([...current.getAttributeNames(), ...target.getAttributeNames()])) {
    const value = target.getAttribute(name);
    if (value === current.getAttribute(name)) continue;
    // The content security policy allows setting styles only through the CSSOM.
    if (name === "style") current.style.cssText = target.style.cssText;
    else if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
}
