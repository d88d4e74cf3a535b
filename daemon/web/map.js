// Draws a cell for each rank and recorded step. With many ranks, a row stands for several.

const MAX_MAP_ROWS = 32;
const MAX_CELL_WIDTH = 160;

// The worst state comes first. A row of several ranks shows the worst that any of them has.
const CELL_STATES = {
  nan: "has NaN",
  inf: "has Inf",
  incomplete: "incomplete",
  clean: "clean",
  absent: "not recorded",
  forgotten: "older than its history",
};

/** @type {(pen: Pen, state: string, x: number, y: number, width: number, height: number) => void} */
function drawCell(pen, state, x, y, width, height) {
  const [middleX, middleY] = [x + width / 2, y + height / 2];
  if (state === "absent") {
    pen.fillStyle = colour("muted");
    pen.fillRect(Math.round(middleX) - 1, Math.round(middleY) - 1, width < 4 ? 1 : 2, 2);
  } else if (state === "forgotten") {
    pen.fillStyle = colour("page");
    pen.fillRect(x, y, width, height);
  } else {
    pen.fillStyle = colour(state);
    pen.fillRect(x, y, width, height);
    const ink = { nan: "#fff", inf: "#4a3000" }[state] ?? colour("text");
    if (width >= 4) drawSymbol(pen, state, ink, middleX, middleY, Math.min(3, width / 2 - 1));
  }
}

/** @type {(process: Process, step: number, summary?: StepSummary) => string} */
function cellState(process, step, summary) {
  if (summary) return stateOf(summary);
  return isBeforeHistory(process, step) ? "forgotten" : "absent";
}

/** @type {(ranks: Process[]) => string} */
function rowLabel(ranks) {
  const [first, last] = [ranks[0], ranks.at(-1)].map((p) => String(p.rank ?? `pid ${p.pid}`));
  return first === last ? first : `${first}–${last}`;
}

/** @type {(ranks: Process[], column: Column) => string[]} */
function describeCell(ranks, { step, entries }) {
  const summaries = new Map(entries.map(({ process, summary }) => [process, summary]));
  const groups = groupBy(ranks, (process) => cellState(process, step, summaries.get(process)));
  const title = `Step ${step}, ${namesOf(ranks)}`;
  if (ranks.length > 1) {
    const states = Object.keys(CELL_STATES).filter((state) => groups.has(state));
    const describe = (state) => `${capitalized(CELL_STATES[state])}: ${namesOf(groups.get(state))}`;
    return [title, ...states.map(describe)];
  }
  const [process] = ranks;
  const [state] = groups.keys();
  const lines = [title, capitalized(CELL_STATES[state])];
  const summary = summaries.get(process);
  if (!summary) return lines;
  const { records, nan_records, inf_records, complete } = summary;
  if (!complete && state !== "incomplete") lines[1] += ", and is incomplete";
  lines.push(
    `${counted(records, "record")}: ${formatCount(nan_records)} with NaN, ` +
      `${formatCount(inf_records)} with Inf`,
  );
  const first = [process.first_non_finite, process.first_nan].find((seen) => seen?.step === step);
  return first ? [...lines, `First in ${first.call}`] : lines;
}

class StepMap {
  #plot = new Plot(typedById("map", HTMLCanvasElement), (pointer) => this.#paint(pointer));
  /** @type {Process[]} */
  #ranks = [];
  /** @type {Column[]} */
  #columns = [];
  /** @type {{ranks: Process[], states: string[]}[]} */
  #rows = [];
  /** @type {?{first: number, last: number}} The ranks that were zoomed in on. */
  #zoom = null;
  /** @type {?Process[]} */
  #hovered = null;

  constructor() {
    byId("map").addEventListener("click", () => this.#canZoom() && this.#zoomTo(this.#hovered));
    byId("zoom-out").addEventListener("click", () => this.#zoomTo(null));
  }

  reset() {
    this.#zoom = null;
  }

  /** @type {(ranks: Process[], columns: Column[]) => void} */
  show(ranks, columns) {
    this.#ranks = ranks;
    this.#columns = columns;
    const isInZoom = ({ rank }) => rank >= this.#zoom.first && rank <= this.#zoom.last;
    if (this.#zoom && !ranks.some(isInZoom)) this.#zoom = null;
    const shown = this.#zoom ? ranks.filter(isInZoom) : ranks;
    // Powers of two tend to keep a node's ranks together.
    const perRow = 2 ** Math.max(0, Math.ceil(Math.log2(shown.length / MAX_MAP_ROWS)));
    this.#arrange(shown, perRow);

    const note = `Each row is the worst of ${perRow} ranks. Click one to zoom in.`;
    setText(byId("map-note"), perRow > 1 ? note : "");
    byId("zoom-out").hidden = !this.#zoom;
    const has = (state) => this.#rows.some((row) => row.states.includes(state));
    const legend = ["clean", "inf", "nan", "incomplete", "absent", ...["forgotten"].filter(has)];
    showLegend(
      byId("map-legend"),
      legend.map((state) => ({
        key: CELL_STATES[state],
        draw: (pen) => drawCell(pen, state, 0, 0, 14, 14),
      })),
    );
    const size = `${counted(shown.length, "rank")} by ${counted(columns.length, "recorded step")}`;
    byId("map").setAttribute("aria-label", `A map of ${size}`);
    this.#plot.draw();
  }

  /** @type {(ranks: Process[], perRow: number) => void} */
  #arrange(ranks, perRow) {
    const order = Object.keys(CELL_STATES);
    const rowOf = new Map();
    this.#rows = [];
    for (let first = 0; first < ranks.length; first += perRow) {
      const group = ranks.slice(first, first + perRow);
      const isForgotten = ({ step }) => group.some((process) => isBeforeHistory(process, step));
      const states = this.#columns.map((column) => (isForgotten(column) ? "forgotten" : "absent"));
      this.#rows.push({ ranks: group, states });
      for (const process of group) rowOf.set(process, states);
    }
    this.#columns.forEach(({ entries }, index) => {
      for (const { process, summary } of entries) {
        const [states, state] = [rowOf.get(process), stateOf(summary)];
        if (states && order.indexOf(state) < order.indexOf(states[index])) states[index] = state;
      }
    });
  }

  /** @returns {boolean} */
  #canZoom() {
    return this.#hovered?.length > 1 && this.#hovered[0].rank !== null;
  }

  /** @param {?Process[]} ranks */
  #zoomTo(ranks) {
    this.#zoom = ranks && { first: ranks[0].rank, last: ranks.at(-1).rank };
    this.show(this.#ranks, this.#columns);
  }

  /** @type {(pointer: ?{x: number, y: number}) => ?string[]} */
  #paint(pointer) {
    const { canvas } = this.#plot;
    const rows = this.#rows;
    const pitch = rows.length > 8 ? 14 : 22;
    const bottom = rows.length * pitch;
    const pen = penFor(canvas, bottom + AXIS_HEIGHT);
    const labels = rows.map((row) => rowLabel(row.ranks));
    const left = Math.ceil(Math.max(...labels.map((label) => pen.measureText(label).width))) + 26;
    const axis = new StepAxis(this.#columns, left, canvas.clientWidth, MAX_CELL_WIDTH);
    const spacing = axis.pitch >= 12 ? 2 : axis.pitch >= 4 ? 1 : 0;
    /** @type {(row: number, column: number) => [number, number, number, number]} */
    const boxOf = (row, column) => {
      const x = Math.round(axis.starts[column]);
      const width = Math.max(1, Math.round(axis.starts[column] + axis.pitch) - x - spacing);
      return [x, row * pitch + 1, width, pitch - 2];
    };

    drawUprightLabel(pen, "rank", Math.max(14, bottom / 2));
    rows.forEach(({ states }, row) => {
      drawLabel(pen, labels[row], left - 8, (row + 0.5) * pitch + 1, "right");
      states.forEach((state, column) => drawCell(pen, state, ...boxOf(row, column)));
    });
    axis.draw(pen, 0, bottom);

    const row = pointer ? Math.floor(pointer.y / pitch) : -1;
    const column = pointer ? axis.indexAt(pointer.x) : -1;
    this.#hovered = rows[row]?.ranks ?? null;
    canvas.style.cursor = this.#canZoom() ? "zoom-in" : "";
    if (!this.#hovered || column < 0) return null;
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    pen.strokeRect(...boxOf(row, column));
    return describeCell(this.#hovered, this.#columns[column]);
  }
}
