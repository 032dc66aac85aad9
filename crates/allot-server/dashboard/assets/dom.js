// Building and updating the page. Strings only ever become text nodes and attribute values.

/** Controls, and the characters that break a line or reverse the text around them. */
const UNSAFE = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSAFE, (c) =>
    c === "\n" ? "\\n" : `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(visible(child)) : child];
}

/**
 * @param {string} name A tag and its classes, as in `span.badge.bad`.
 * @param {Record<string, string | number | false | undefined>} attributes
 * @param {Child[]} children
 */
export function element(name, attributes, ...children) {
  const [tag = "div", ...classes] = name.split(".");
  const made = document.createElement(tag);
  if (classes.length > 0) made.className = classes.join(" ");
  for (const [attribute, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(attribute, String(value));
  }
  made.append(...nodesOf(children));
  return made;
}

/** An element with no attributes but its classes. @param {string} name @param {Child[]} children */
export function h(name, ...children) {
  return element(name, {}, ...children);
}

/**
 * Makes `parent` show `content`, changing only what differs, so that an update takes away no focus or selection.
 * @param {Element} parent @param {Child} content
 */
export function patch(parent, content) {
  const wanted = nodesOf(content);
  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (current.nodeName !== next.nodeName) current.replaceWith(next);
    else if (current instanceof Element && next instanceof Element) patchElement(current, next);
    else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} current @param {Element} next */
function patchElement(current, next) {
  for (const { name } of [...current.attributes]) if (!next.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of next.attributes)
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  // A chart looks after its own content.
  if (!next.hasAttribute("data-chart")) patch(current, [...next.childNodes]);
}

/** @param {string} selector */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}
