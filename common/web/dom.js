// Finds and makes elements, for both the live page and the report.

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/**
 * Returns the element with that id, which must be of the given class, such as HTMLInputElement.
 * @type {<T extends HTMLElement>(id: string, type: new () => T) => T}
 */
function typedById(id, type) {
  const found = byId(id);
  if (found instanceof type) return found;
  throw new TypeError(`The page has no ${type.name} with the id "${id}".`);
}

/**
 * Makes an element. A child that is a string becomes a text node, so it is never read as markup.
 * @type {<Tag extends keyof HTMLElementTagNameMap>(
 *     tag: Tag, className?: string, ...children: (Node|string)[]) => HTMLElementTagNameMap[Tag]}
 */
function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}
