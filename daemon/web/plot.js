// Provides what the map and the charts share: a canvas, the axis of steps, and the tooltip.

/** @typedef {CanvasRenderingContext2D} Pen */

const AXIS_HEIGHT = 36;
const MAX_GAP_WIDTH = 14;

/** @type {Map<string, string>} This cache is cleared when the colour scheme changes. */
const colours = new Map();

/** @type {(name: string) => string} */
function colour(name) {
  if (!colours.has(name)) {
    colours.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  }
  return colours.get(name);
}

/**
 * Clears the canvas, and returns a pen that measures in CSS pixels.
 * @type {(canvas: HTMLCanvasElement, height: number) => Pen}
 */
function penFor(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

/** @type {(pen: Pen, style: string, width: number, ...points: number[][]) => void} */
function drawLine(pen, style, width, ...points) {
  pen.strokeStyle = style;
  pen.lineWidth = width;
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

/** @type {(pen: Pen, style: string, ...points: number[][]) => void} */
function drawShape(pen, style, ...points) {
  pen.fillStyle = style;
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.fill();
}

/** @type {(pen: Pen, text: string, x: number, y: number, align?: CanvasTextAlign) => void} */
function drawLabel(pen, text, x, y, align = "center") {
  pen.fillStyle = colour("muted");
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

/** @type {(pen: Pen, text: string, y: number) => void} */
function drawUprightLabel(pen, text, y) {
  pen.save();
  pen.translate(6, y);
  pen.rotate(-Math.PI / 2);
  drawLabel(pen, text, 0, 0);
  pen.restore();
}

/**
 * NaN is a cross and Inf a triangle everywhere, so that neither depends on colour.
 * @type {(pen: Pen, state: string, style: string, x: number, y: number, radius: number) => void}
 */
function drawSymbol(pen, state, style, x, y, radius) {
  const [left, right, top, bottom] = [x - radius, x + radius, y - radius, y + radius];
  if (state === "inf") drawShape(pen, style, [left, bottom], [x, top], [right, bottom]);
  if (state === "nan") drawLine(pen, style, 1.5, [left, top], [right, bottom]);
  if (state === "nan" || state === "incomplete") {
    drawLine(pen, style, 1.5, [left, bottom], [right, top]);
  }
}

/** @type {(list: HTMLElement, items: {key: string, draw: (pen: Pen) => void}[]) => void} */
function showLegend(list, items) {
  const create = () => element("li", "", element("canvas"), element("span"));
  syncChildren(list, items, create, (item, { key, draw }) => {
    setText(item.lastChild, key);
    draw(penFor(item.querySelector("canvas"), 14));
  });
}

/** Lays out recorded steps side by side, with a break wherever numbers are skipped. */
class StepAxis {
  /**
   * @param {{step: number}[]} columns
   * @param {number} left
   * @param {number} right
   * @param {number} [maxPitch]
   */
  constructor(columns, left, right, maxPitch = Infinity) {
    this.steps = columns.map((column) => column.step);
    this.followsGap = this.steps.map((step, i) => i > 0 && step > this.steps[i - 1] + 1);
    const gaps = this.followsGap.filter(Boolean).length;
    const room = Math.max(1, right - left);
    this.gap = Math.min(MAX_GAP_WIDTH, room / 3 / Math.max(1, gaps));
    this.pitch = Math.min(maxPitch, (room - gaps * this.gap) / columns.length);
    let x = left - this.pitch;
    this.starts = this.followsGap.map((follows) => (x += this.pitch + (follows ? this.gap : 0)));
    this.left = left;
    this.right = x + this.pitch;
  }

  /** @type {(index: number) => number} */
  middle(index) {
    return this.starts[index] + this.pitch / 2;
  }

  /** @type {(x: number) => number} Returns the column at `x`, or -1. */
  indexAt(x) {
    return x > this.right ? -1 : this.starts.findLastIndex((start) => start <= x);
  }

  /** @type {(pen: Pen, top: number, bottom: number) => void} */
  draw(pen, top, bottom) {
    this.starts.forEach((start, index) => {
      if (!this.followsGap[index] || this.gap < 4) return;
      const x = Math.floor(start - this.gap / 2) + 0.5;
      const zigzag = [];
      for (let y = top; y <= bottom + 4; y += 4) zigzag.push([x + (zigzag.length % 2 ? 1 : -1), y]);
      drawLine(pen, colour("muted"), 0.6, ...zigzag);
    });
    this.#drawNumbers(pen, bottom);
    drawLabel(pen, "step", (this.left + this.right) / 2, bottom + 29);
  }

  /** @type {(pen: Pen, y: number) => void} */
  #drawNumbers(pen, y) {
    const room = pen.measureText(String(this.steps.at(-1))).width + 10;
    const stride = [1, 2, 5, 10, 20, 50].find((count) => count * this.pitch >= room * 1.3) ?? 100;
    const indices = [...this.steps.keys()];
    // The first step after each gap is labelled first. Round numbers come next, because those
    // labels stay with their steps as the plot scrolls.
    const wanted = [
      ...indices.filter((index) => index === 0 || this.followsGap[index]),
      ...indices.filter((index) => this.steps[index] % stride === 0),
    ];
    const taken = [];
    for (const index of wanted) {
      const tick = Math.floor(this.middle(index)) + 0.5;
      const x = Math.min(tick, pen.canvas.clientWidth - room / 2 + 4);
      if (taken.some((other) => Math.abs(other - x) < room)) continue;
      taken.push(x);
      drawLine(pen, colour("muted"), 1, [tick, y + 1], [tick, y + 5]);
      drawLabel(pen, String(this.steps[index]), x, y + 14);
    }
  }
}

/** Draws a canvas and its tooltip again whenever its data or the pointer changes. */
class Plot {
  /** @type {?{x: number, y: number}} The position is relative to the window. */
  #pointer = null;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {(pointer: ?{x: number, y: number}) => ?string[]} paint Returns the tooltip's lines.
   */
  constructor(canvas, paint) {
    this.canvas = canvas;
    this.paint = paint;
    const follow = (event) => {
      this.#pointer = { x: event.clientX, y: event.clientY };
      this.draw();
    };
    canvas.addEventListener("pointermove", follow);
    canvas.addEventListener("pointerdown", follow);
    // A finger leaves as soon as it is lifted, which is when the tooltip can first be read.
    canvas.addEventListener("pointerleave", (event) => {
      if (event.pointerType !== "touch") this.leave();
    });
    addEventListener("pointerdown", (event) => event.target === canvas || this.leave(), true);
    addEventListener("scroll", () => this.#pointer && this.draw());
  }

  leave() {
    if (!this.#pointer) return;
    this.#pointer = null;
    byId("tooltip").hidden = true;
    this.draw();
  }

  draw() {
    if (this.canvas.clientWidth === 0) return this.leave();
    const box = this.canvas.getBoundingClientRect();
    const pointer = this.#pointer;
    if (pointer && (pointer.y < box.top - 1 || pointer.y > box.bottom)) return this.leave();
    const lines = this.paint(pointer && { x: pointer.x - box.left, y: pointer.y - box.top });
    if (!pointer) return;
    const tooltip = byId("tooltip");
    tooltip.hidden = !lines;
    if (!lines) return;
    setText(tooltip, lines.join("\n"));
    const beside = (at, size, limit) =>
      Math.max(8, at + size + 22 > limit ? at - size - 14 : at + 14);
    const { clientWidth, clientHeight } = document.documentElement;
    tooltip.style.left = `${beside(pointer.x, tooltip.offsetWidth, clientWidth)}px`;
    tooltip.style.top = `${beside(pointer.y, tooltip.offsetHeight, clientHeight)}px`;
  }
}
