// Changes the document in place, so that a refresh keeps the selection, the scroll and the focus.

/**
 * Shows text from the daemon, never as markup. The text is left alone while the user has selected
 * part of it, since a call's name could otherwise never be copied.
 * @type {(target: Node, text: string) => void}
 */
function setText(target, text) {
  if (target.textContent === text) return;
  const { isCollapsed, anchorNode, focusNode } = getSelection();
  if (!isCollapsed && target.contains(anchorNode) && target.contains(focusNode)) return;
  target.textContent = text;
}

/** @type {(target: HTMLElement, text: string, tone: string) => void} */
function setBadge(target, text, tone) {
  setText(target, text);
  target.className = `badge ${tone}`;
}

/**
 * Gives `parent` a child for each item, keeping those whose keys it already has.
 * @template {{key: string}} Item
 * @template {HTMLElement} Child
 * @param {HTMLElement} parent
 * @param {Item[]} items
 * @param {() => Child} create
 * @param {(child: Child, item: Item) => void} update
 */
function syncChildren(parent, items, create, update) {
  const wanted = new Set(items.map((item) => item.key));
  const kept = new Map();
  for (const child of /** @type {Child[]} */ ([...parent.children])) {
    if (wanted.has(child.dataset.key) && !kept.has(child.dataset.key)) {
      kept.set(child.dataset.key, child);
    } else {
      child.remove();
    }
  }
  items.forEach((item, index) => {
    const child = kept.get(item.key) ?? create();
    kept.delete(item.key);
    child.dataset.key = item.key;
    const inPlace = parent.children[index] ?? null;
    if (inPlace !== child) parent.insertBefore(child, inPlace);
    update(child, item);
  });
}
