// Plots norms by step on a log scale. Each rank has a line, or many ranks share a median and range.

/**
 * @typedef {{process: Process, value: ?number}} Reading
 * @typedef {{min: Reading, median: number, max: Reading}} Spread
 * @typedef {{step: number, readings: Reading[], spread: ?Spread, nan: Process[], inf: Process[]}}
 *     NormColumn
 */

const NORMS = ["gradient_norm", "forward_norm", "backward_norm"];
const MAX_LINES = 8;
const CHART = { height: 210, left: 58, top: 22, zeroHeight: 18 };

/** Spans whole decades around the values. A log scale has no 0, so 0 gets a line beneath it. */
class LogScale {
  /**
   * @param {number[]} values
   * @param {number} bottom
   */
  constructor(values, bottom) {
    const logs = values.filter((value) => value > 0).map(Math.log10);
    this.hasZero = logs.length < values.length;
    if (logs.length === 0) logs.push(0);
    const low = Math.floor(Math.min(...logs));
    const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
    this.stride = Math.ceil((high - low) / 5);
    this.low = Math.floor(low / this.stride) * this.stride;
    this.high = Math.ceil(high / this.stride) * this.stride;
    this.bottom = bottom;
    this.floor = bottom - (this.hasZero ? CHART.zeroHeight : 0);
  }

  /** @type {(value: number) => number} */
  y(value) {
    return value > 0 ? this.#yOfLog(Math.log10(value)) : this.bottom;
  }

  /** @type {(log: number) => number} */
  #yOfLog(log) {
    return this.floor - ((log - this.low) / (this.high - this.low)) * (this.floor - CHART.top);
  }

  /** @type {(pen: Pen, axis: StepAxis) => void} */
  draw(pen, axis) {
    const rule = (text, y) => {
      const crisp = Math.floor(y) + 0.5;
      drawLine(pen, colour("line"), 1, [axis.left, crisp], [axis.right, crisp]);
      drawLabel(pen, text, axis.left - 6, crisp, "right");
    };
    for (let log = this.low; log <= this.high; log += this.stride) {
      rule(Math.abs(log) <= 2 ? String(Number(`1e${log}`)) : `1e${log}`, this.#yOfLog(log));
      if (this.high - this.low > 2 || log === this.high) continue;
      for (const part of [2, 5]) rule(formatNorm(part * 10 ** log), this.y(part * 10 ** log));
    }
    if (this.hasZero) rule("0", this.bottom);
    drawUprightLabel(pen, "norm (log scale)", (CHART.top + this.bottom) / 2);
  }
}

/** @type {(readings: Reading[]) => ?Spread} */
function spreadOf(readings) {
  const finite = readings.filter(({ value }) => value !== null);
  if (finite.length === 0) return null;
  // A typed array sorts many times faster than objects do.
  const sorted = new Float64Array(finite.map(({ value }) => value)).sort();
  const holding = (wanted) => finite.find(({ value }) => value === wanted);
  const median = sorted[(sorted.length - 1) >> 1] / 2 + sorted[sorted.length >> 1] / 2;
  return { min: holding(sorted[0]), median, max: holding(sorted.at(-1)) };
}

/**
 * Draws a line that is broken where there is no value, and dotted across unrecorded steps.
 * @type {(pen: Pen, axis: StepAxis, style: string, ys: (number|null)[]) => void}
 */
function drawSeries(pen, axis, style, ys) {
  ys.forEach((y, index) => {
    if (y === null) return;
    const x = axis.middle(index);
    const [before, after] = [ys[index - 1] ?? null, ys[index + 1] ?? null];
    const isAcrossGap = axis.followsGap[index];
    if (before !== null) {
      pen.setLineDash(isAcrossGap ? [1.5, 2.5] : []);
      drawLine(pen, style, 1.5, [axis.middle(index - 1), before], [x, y]);
    }
    const isAlone =
      (before === null || isAcrossGap) && (after === null || axis.followsGap[index + 1]);
    pen.fillStyle = style;
    pen.beginPath();
    pen.arc(x, y, isAlone || axis.pitch > 14 ? 2.2 : 0.75, 0, 2 * Math.PI);
    pen.fill();
  });
  pen.setLineDash([]);
}

class NormChart {
  /** @type {NormColumn[]} */
  #columns = [];
  /** @type {?Process[]} The ranks with a line each, or null if there are too many. */
  #lines = null;

  /** @param {string} norm The norm's key in a step's summary, which is also the canvas's id. */
  constructor(norm) {
    this.norm = norm;
    this.plot = new Plot(typedById(norm, HTMLCanvasElement), (pointer) => this.#paint(pointer));
  }

  /** @type {(lines: ?Process[], columns: Column[]) => void} */
  show(lines, columns) {
    this.#lines = lines;
    this.#columns = columns.map(({ step, entries }) => {
      const read = ({ process, summary }) => ({ process, value: summary[this.norm] });
      const readings = entries.map(read);
      const having = (state) =>
        entries.filter(({ summary }) => stateOf(summary) === state).map(({ process }) => process);
      return { step, readings, spread: spreadOf(readings), nan: having("nan"), inf: having("inf") };
    });
    const last = this.#columns.findLast((column) => column.spread);
    const latest = last ? `median ${formatNorm(last.spread.median)} at step ${last.step}` : "none";
    this.plot.canvas.setAttribute("aria-label", `${this.norm} by step. The latest: ${latest}.`);
    this.plot.draw();
  }

  /** @type {(pointer: ?{x: number, y: number}) => ?string[]} */
  #paint(pointer) {
    const { canvas } = this.plot;
    const pen = penFor(canvas, CHART.height);
    const bottom = CHART.height - AXIS_HEIGHT;
    const axis = new StepAxis(this.#columns, CHART.left, canvas.clientWidth - 4);
    const extremes = this.#columns.flatMap(({ readings, spread }) => {
      if (!spread) return [];
      // The minimum may be 0, which says nothing of how low the scale must reach.
      const least = readings.reduce(
        (low, { value }) => (value > 0 ? Math.min(low, value) : low),
        spread.max.value,
      );
      return [spread.min.value, least, spread.max.value];
    });

    this.#drawMarks(pen, axis, bottom);
    if (extremes.length > 0) {
      const scale = new LogScale(extremes, bottom);
      scale.draw(pen, axis);
      if (this.#lines) this.#drawLines(pen, axis, scale);
      else this.#drawSpread(pen, axis, scale);
    } else {
      const [x, y] = [(axis.left + axis.right) / 2, bottom / 2];
      drawLabel(pen, "No record gave a finite norm.", x, y);
      const isExplained = this.#columns.every(({ nan, inf }) => nan.length + inf.length > 0);
      if (this.norm === "gradient_norm" && !isExplained) {
        drawLabel(pen, "The gradient norm needs level L0 or mix.", x, y + 16);
      }
    }
    axis.draw(pen, CHART.top, bottom);

    const index = pointer ? axis.indexAt(pointer.x) : -1;
    if (index < 0) return null;
    drawLine(pen, colour("text"), 1, [axis.middle(index), CHART.top], [axis.middle(index), bottom]);
    return this.#describe(this.#columns[index]);
  }

  /** @type {(pen: Pen, axis: StepAxis, bottom: number) => void} */
  #drawMarks(pen, axis, bottom) {
    const last = { nan: -Infinity, inf: -Infinity };
    this.#columns.forEach(({ nan, inf }, index) => {
      if (nan.length + inf.length === 0) return;
      const state = nan.length > 0 ? "nan" : "inf";
      const x = Math.round(axis.starts[index]);
      const width = Math.max(1, Math.round(axis.starts[index] + axis.pitch) - x);
      pen.fillStyle = colour(state === "nan" ? "bad-wash" : "warn-wash");
      pen.fillRect(x, CHART.top, width, bottom - CHART.top);
      if (axis.middle(index) - last[state] < 8) return;
      last[state] = axis.middle(index);
      drawSymbol(pen, state, colour(state), last[state], CHART.top - 8, 3);
    });
  }

  /** @type {(pen: Pen, axis: StepAxis, scale: LogScale) => void} */
  #drawLines(pen, axis, scale) {
    this.#lines.forEach((process, index) => {
      const ys = this.#columns.map(({ readings }) => {
        const value = readings.find((reading) => reading.process === process)?.value ?? null;
        return value === null ? null : scale.y(value);
      });
      drawSeries(pen, axis, colour(`series${index}`), ys);
    });
  }

  /** @type {(pen: Pen, axis: StepAxis, scale: LogScale) => void} */
  #drawSpread(pen, axis, scale) {
    const runs = [];
    this.#columns.forEach(({ spread }, index) => {
      if (!spread) return;
      if (!this.#columns[index - 1]?.spread || axis.followsGap[index]) runs.push([]);
      const [high, low] = [scale.y(spread.max.value), scale.y(spread.min.value)];
      runs.at(-1).push({ x: axis.middle(index), high, low });
    });
    for (const run of runs) {
      // A step by itself would have no width.
      const points = run.length > 1 ? run : [-2, 2].map((by) => ({ ...run[0], x: run[0].x + by }));
      const lower = points.map(({ x, low }) => [x, low]).reverse();
      drawShape(pen, colour("band"), ...points.map(({ x, high }) => [x, high]), ...lower);
    }
    const medians = this.#columns.map(({ spread }) => spread && scale.y(spread.median));
    drawSeries(pen, axis, colour("accent"), medians);
  }

  /** @type {(column: NormColumn) => string[]} */
  #describe({ step, readings, spread, nan, inf }) {
    const lines = [`Step ${step}, ${this.norm.replace("_", " ")}`];
    if (this.#lines) {
      for (const { process, value } of readings) {
        lines.push(`${capitalized(nameOf(process))}: ${formatNorm(value)}`);
      }
    } else if (spread) {
      const where = ({ process, value }) => `${formatNorm(value)} (${nameOf(process)})`;
      lines.push(`Max: ${where(spread.max)}`, `Median: ${formatNorm(spread.median)}`);
      lines.push(`Min: ${where(spread.min)}`);
    } else {
      lines.push("No finite norm");
    }
    if (nan.length > 0) lines.push(`NaN on ${namesOf(nan)}`);
    if (inf.length > 0) lines.push(`Inf on ${namesOf(inf)}`);
    return lines;
  }
}

class NormCharts {
  #charts = NORMS.map((norm) => new NormChart(norm));

  /** @type {(ranks: Process[], columns: Column[]) => void} */
  show(ranks, columns) {
    // A large job often records only a few of its ranks.
    const recorded = ranks.filter((process) => process.history.length > 0);
    const lines = recorded.length <= MAX_LINES ? recorded : null;
    const stroke = (key, name, width) => ({
      key,
      draw: (pen) => drawLine(pen, colour(name), width, [0, 7], [14, 7]),
    });
    const mark = (key, state) => ({
      key,
      draw: (pen) => drawSymbol(pen, state, colour(state), 7, 7, 3.5),
    });
    const series = lines?.map((process, index) => stroke(nameOf(process), `series${index}`, 2)) ?? [
      stroke(`median of ${counted(recorded.length, "rank")}`, "accent", 2),
      stroke("min to max", "band", 12),
    ];
    showLegend(byId("norm-legend"), [...series, mark("Inf", "inf"), mark("NaN", "nan")]);
    for (const chart of this.#charts) chart.show(lines, columns);
  }
}
