// Plots the error along the order of execution. A column of pixels shows the worst of its calls.

class ErrorPlot {
  static LEFT = 48;
  static TOP = 10;
  static BOTTOM = 22;

  /** @param {(call: Call) => void} onSelect */
  constructor(onSelect) {
    this.canvas = typedById("plot", HTMLCanvasElement);
    this.from = 0;
    this.to = calls.length;
    /** @type {?Call} */
    this.selected = null;
    /** @type {?number[]} While the user drags, this has the first and the current x. */
    this.drag = null;
    const smallest = calls.reduce((low, { error }) => (error > 0 ? Math.min(low, error) : low), 1e-3);
    this.lowest = Math.max(-12, Math.floor(Math.log10(smallest)));
    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    this.canvas.onpointermove = (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    this.canvas.onpointerup = () => this.drag && this.release(onSelect);
    byId("unzoom").onclick = () => this.zoom(0, calls.length);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.draw();
  }

  /** @param {(call: Call) => void} onSelect */
  release(onSelect) {
    const [left, right] = this.drag.sort((a, b) => a - b);
    this.drag = null;
    if (right - left > 5) return this.zoom(this.indexAt(left), this.indexAt(right) + 1);
    const near = calls.slice(this.indexAt(left - 1), this.indexAt(left + 1) + 1);
    if (near.length) onSelect(near.reduce((worst, call) => (isWorse(call, worst) ? call : worst)));
  }

  /** @type {(from: number, to: number) => void} */
  zoom(from, to) {
    [this.from, this.to] = [from, to];
    byId("unzoom").hidden = to - from >= calls.length;
    this.draw();
  }

  /** @param {Call} call */
  select(call) {
    this.selected = call;
    if (call.index < this.from || call.index >= this.to) this.zoom(0, calls.length);
    else this.draw();
  }

  /** @returns {number} Pixels for each call. */
  get pitch() {
    return (this.canvas.clientWidth - ErrorPlot.LEFT) / Math.max(this.to - this.from, 1);
  }

  /** @type {(x: number) => number} */
  indexAt(x) {
    const index = this.from + Math.floor((x - ErrorPlot.LEFT) / this.pitch);
    return Math.max(this.from, Math.min(this.to - 1, index));
  }

  /** @returns {void} */
  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(this.canvas);
    const use = (name) => (pen.fillStyle = style.getPropertyValue(`--${name}`));
    const floor = height - ErrorPlot.BOTTOM;
    // One decade below the lowest stands for no error at all.
    const yOf = (power) => {
      const share = (Math.max(this.lowest - 1, Math.min(power, 0.5)) - this.lowest + 1) / (1.5 - this.lowest);
      return floor - share * (floor - ErrorPlot.TOP);
    };
    pen.font = "11px system-ui, sans-serif";
    for (let power = 0; power >= this.lowest - 1; --power) {
      use("line");
      pen.fillRect(ErrorPlot.LEFT, Math.round(yOf(power)), width, 1);
      use("muted");
      pen.fillText(power < this.lowest ? "0" : power ? `1e${power}` : "1", 4, yOf(power) + 4);
    }
    pen.fillText(`call ${this.from + 1}`, ErrorPlot.LEFT, height - 2);
    pen.fillText(`${this.to}`, width - pen.measureText(`${this.to}`).width, height - 2);

    const { pitch } = this;
    const xOf = (call) => ErrorPlot.LEFT + (call.index - this.from + 0.5) * pitch;
    const size = Math.max(2, Math.min(5, pitch));
    const stride = Math.max(1, Math.floor(1 / pitch));
    const marks = { identical: [], rounding: [], differs: [], lone: [] };
    for (let start = this.from; start < this.to; start += stride) {
      const worst = {};
      for (let index = start; index < Math.min(start + stride, this.to); ++index) {
        const call = calls[index];
        if (!(worst[call.state.tone]?.error >= call.error)) worst[call.state.tone] = call;
      }
      for (const tone in marks) if (worst[tone]) marks[tone].push(worst[tone]);
    }
    for (const tone in marks) {
      use(tone);
      for (const call of marks[tone]) {
        const y = tone === "lone" ? floor + 6 : yOf(Math.log10(call.error));
        pen.fillRect(xOf(call) - size / 2, y - size / 2, size, size);
      }
    }
    use("text");
    if (this.selected && xOf(this.selected) >= ErrorPlot.LEFT) pen.fillRect(xOf(this.selected) - 0.5, 0, 1, floor + 10);
    use("band");
    if (this.drag) pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], floor);
  }
}
