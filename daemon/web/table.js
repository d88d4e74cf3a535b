// Shows a row for each rank, a page at a time.

const PAGE_ROWS = 16;

/** @type {(process: Process) => string} */
function stateText({ state, straggler, problem }) {
  return [state, straggler && `straggler: ${straggler}`, problem && "has a problem"]
    .filter(Boolean)
    .join("\n");
}

/** @type {(process: Process) => string} */
function sightingsText({ first_non_finite: first, first_nan: nan }) {
  if (!first) return "";
  const text = `${formatSighting(first)}, ${first.call}`;
  return nan && first.kind !== "nan" ? `${text}\n${formatSighting(nan)}, ${nan.call}` : text;
}

/** @type {{title: string, kind: string, text: (process: Process) => string}[]} */
const TABLE_COLUMNS = [
  { title: "Rank", kind: "number", text: (p) => String(p.rank ?? "–") },
  { title: "Node", kind: "node", text: (p) => p.node },
  { title: "Step", kind: "number", text: (p) => String(p.step) },
  { title: "State", kind: "state", text: stateText },
  { title: "Records", kind: "number", text: (p) => formatCount(p.records_written) },
  { title: "Per sec", kind: "number", text: (p) => formatCount(p.records_per_second) },
  { title: "Ring", kind: "number ring", text: (p) => `${Math.round(p.ring_fill * 100)}%` },
  { title: "Dropped", kind: "number", text: (p) => formatCount(p.records_dropped) },
  { title: "Last call", kind: "call last", text: (p) => p.last_call },
  { title: "First non-finite", kind: "call sighting", text: sightingsText },
];

/**
 * Returns a lower number for a process that needs attention sooner.
 * @type {(process: Process) => number}
 */
function urgencyOf(process) {
  const { state, problem, straggler, first_non_finite, records_dropped } = process;
  const reasons = [state === "died", problem, straggler, first_non_finite, records_dropped];
  return [...reasons, true].findIndex(Boolean);
}

/**
 * A NaN soon spreads to every rank, and the one that had it first is the one of interest.
 * @type {(a: Process, b: Process) => number}
 */
const byUrgency = (a, b) =>
  urgencyOf(a) - urgencyOf(b) || (a.first_non_finite?.step ?? 0) - (b.first_non_finite?.step ?? 0);

/** @type {(row: HTMLTableRowElement, item: {key: string, process: Process}) => void} */
function updateRow(row, { process }) {
  TABLE_COLUMNS.forEach((column, index) => setText(row.cells[index], column.text(process)));
  /** @type {(kind: string) => HTMLElement} */
  const cell = (kind) => row.querySelector(`.${kind}`);
  const isBad = process.state === "died" || process.problem;
  row.className = isBad ? "bad" : process.straggler ? "warn" : "";
  cell("node").title = `pid ${process.pid} on ${process.host}\n${process.command_line.join(" ")}`;
  cell("state").classList.toggle("mark", needsAttention(process));
  cell("state").title = process.problem;
  cell("ring").style.setProperty("--fill", `${process.ring_fill * 100}%`);
  cell("last").title = process.last_call;
  cell("sighting").classList.toggle("inf", Boolean(process.first_non_finite && !process.first_nan));
  cell("sighting").classList.toggle("nan", Boolean(process.first_nan));
}

class RankTable {
  /** @type {Process[]} */
  #ranks = [];
  #page = 0;
  #filter = typedById("filter", HTMLInputElement);

  constructor() {
    for (const { title, kind } of TABLE_COLUMNS) byId("columns").append(element("th", kind, title));
    byId("previous").addEventListener("click", () => this.#turnTo(this.#page - 1));
    byId("next").addEventListener("click", () => this.#turnTo(this.#page + 1));
    this.#filter.addEventListener("input", () => this.#turnTo(0));
  }

  reset() {
    this.#page = 0;
    this.#filter.value = "";
  }

  /** @param {Process[]} ranks */
  show(ranks) {
    this.#ranks = ranks;
    this.#turnTo(this.#page);
  }

  /** @returns {Process[]} The ranks that the filter lets through, the most urgent first. */
  #matches() {
    const wanted = this.#filter.value.trim().toLowerCase();
    const isMatch = /^\d+$/.test(wanted)
      ? (process) => process.rank === Number(wanted)
      : (process) => process.node.toLowerCase().includes(wanted);
    return this.#ranks.filter(isMatch).sort(byUrgency);
  }

  /** @param {number} page */
  #turnTo(page) {
    // Rows that all fit stay in order, where they are easiest to find.
    const isPaged = this.#ranks.length > PAGE_ROWS;
    const ranks = isPaged ? this.#matches() : this.#ranks;
    const lastPage = Math.max(0, Math.ceil(ranks.length / PAGE_ROWS) - 1);
    this.#page = Math.min(page, lastPage);
    const first = this.#page * PAGE_ROWS;
    const rows = ranks
      .slice(first, first + PAGE_ROWS)
      .map((process) => ({ key: `${process.node} ${process.pid} ${process.rank}`, process }));

    const create = () => element("tr", "", ...TABLE_COLUMNS.map(({ kind }) => element("td", kind)));
    syncChildren(byId("ranks"), rows, create, updateRow);
    byId("pager").hidden = !isPaged;
    typedById("previous", HTMLButtonElement).disabled = this.#page === 0;
    typedById("next", HTMLButtonElement).disabled = this.#page === lastPage;
    const range = `${formatCount(first + 1)}–${formatCount(first + rows.length)}`;
    const note = `${range} of ${formatCount(ranks.length)}, those needing attention first`;
    setText(byId("table-note"), !isPaged ? "" : rows.length > 0 ? note : "No rank matches.");
  }
}
