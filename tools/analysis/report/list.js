// Lists the calls that match the search. Only the rows in view are in the document.

class CallList {
  static ROW = 24;
  // Browsers can't lay out an element much taller.
  static TALLEST = 8e6;

  /** @param {(call: Call) => void} onSelect */
  constructor(onSelect) {
    this.view = byId("list");
    this.shown = calls;
    /** @type {?Call} */
    this.selected = null;
    this.scope = "";
    this.onSelect = onSelect;
    this.view.onscroll = () => this.draw();
    this.view.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      const next = step && this.shown[this.shown.indexOf(this.selected) + step];
      if (!next) return;
      event.preventDefault();
      onSelect(next);
    };
    byId("search").oninput = byId("state").onchange = () => this.filter(this.scope);
    byId("scope").onclick = () => this.filter("");
    this.filter("");
  }

  /** @param {string} scope A module's path. */
  filter(scope) {
    this.scope = scope;
    byId("scope").hidden = !scope;
    byId("scope").textContent = `in ${scope} \u00d7`;
    const wanted = new RegExp(typedById("search", HTMLInputElement).value.trim().replace(/\W/g, "\\$&"), "i");
    const tone = typedById("state", HTMLSelectElement).value;
    const known = new Map();
    const holds = (text) => known.get(text) ?? known.set(text, wanted.test(text)).get(text);
    this.shown = calls.filter(
      (call) =>
        (tone === "all" || call.state.tone === tone) &&
        isInside(call.module, scope) &&
        (wanted.test(call.name) || holds(call.module) || holds(call.stack)),
    );
    byId("count").textContent = `${this.shown.length} of ${calls.length}`;
    byId("rows").style.height = `${Math.min(this.shown.length * CallList.ROW, CallList.TALLEST)}px`;
    this.view.scrollTop = 0;
    this.draw();
  }

  /** @returns {number} Pixels of rows for each pixel scrolled. */
  get speed() {
    const { clientHeight } = this.view;
    return Math.max(1, (this.shown.length * CallList.ROW - clientHeight) / (CallList.TALLEST - clientHeight));
  }

  /** @param {Call} call */
  select(call) {
    this.selected = call;
    const top = this.shown.indexOf(call) * CallList.ROW;
    const below = top - this.view.scrollTop * this.speed;
    if (top >= 0 && (below < 0 || below > this.view.clientHeight - CallList.ROW)) {
      this.view.scrollTop = (top - 6 * CallList.ROW) / this.speed;
    }
    this.draw();
  }

  /**
   * Clears the filters if they hide the call.
   * @param {Call} call
   */
  reveal(call) {
    if (this.shown.includes(call)) return;
    typedById("search", HTMLInputElement).value = "";
    typedById("state", HTMLSelectElement).value = "all";
    this.filter("");
  }

  /** @returns {void} */
  draw() {
    const { scrollTop, clientHeight } = this.view;
    const passed = scrollTop * this.speed;
    const first = Math.floor(passed / CallList.ROW);
    const rows = this.shown.slice(first, Math.ceil((passed + clientHeight) / CallList.ROW)).map((call, at) => {
      const row = element("div", `row ${call.state.tone}`, element("i"), element("span", "name", call.name));
      row.append(element("span", "error", outcomeOf(call)));
      row.classList.toggle("selected", call === this.selected);
      row.style.top = `${(first + at) * CallList.ROW - passed + scrollTop}px`;
      row.onclick = () => this.onSelect(call);
      return row;
    });
    byId("rows").replaceChildren(...rows);
  }
}
