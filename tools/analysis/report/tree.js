// Shows the modules, each coloured by its worst call. Children are made when they are first shown.

/** @typedef {{path: string, label: string, children: Map<string, Branch>, worst: Call}} Branch */

const CHILDREN_AT_ONCE = 200;

/** @type {() => Branch} */
function buildTree() {
  const worstOf = new Map();
  for (const call of calls) {
    const known = worstOf.get(call.module);
    if (!known || isWorse(call, known)) worstOf.set(call.module, call);
  }
  const root = { path: "", label: "(all)", children: new Map(), worst: calls[0] };
  for (const [path, worst] of worstOf) {
    let branch = root;
    if (isWorse(worst, root.worst)) root.worst = worst;
    for (const label of path ? path.split(".") : []) {
      if (!branch.children.has(label)) {
        const below = branch.path ? `${branch.path}.${label}` : label;
        branch.children.set(label, { path: below, label, children: new Map(), worst });
      }
      branch = branch.children.get(label);
      if (isWorse(worst, branch.worst)) branch.worst = worst;
    }
  }
  return root;
}

/** @type {(path: string, scope: string) => boolean} */
const isInside = (path, scope) => !scope || path === scope || path.startsWith(`${scope}.`);

/** @type {(branch: Branch, openTo: string, onChoose: (path: string) => void) => HTMLElement} */
function branchView(branch, openTo, onChoose) {
  const { worst } = branch;
  const toggle = element("button");
  const node = element("div", `node ${worst.state.tone}`, toggle, element("span", "name", branch.label));
  node.append(element("span", "error", outcomeOf(worst)));
  const heat = worst.error > 0 ? Math.max(4, 24 + 2.5 * Math.min(0, Math.log10(worst.error))) : 0;
  node.style.setProperty("--heat", `${heat}%`);
  node.onclick = () => onChoose(branch.path);
  const children = element("div", "children");
  const waiting = [...branch.children.values()];
  const addSome = () => {
    for (const child of waiting.splice(0, CHILDREN_AT_ONCE)) children.append(branchView(child, openTo, onChoose));
    if (!waiting.length) return;
    const more = element("button", "", `${waiting.length} more`);
    more.onclick = () => (more.remove(), addSome());
    children.append(more);
  };
  const open = (isOpen) => {
    children.hidden = !isOpen;
    toggle.textContent = isOpen ? "\u25be" : "\u25b8";
    toggle.ariaExpanded = String(isOpen);
    if (isOpen && !children.firstChild) addSome();
  };
  toggle.onclick = (event) => (event.stopPropagation(), open(children.hidden));
  if (waiting.length) open(isInside(openTo, branch.path));
  else toggle.disabled = true;
  return element("div", "", node, children);
}
