// Draws one sequence's errors, with a row for each module and a column for each token.

/**
 * A sequence has a text for each module, with a character for each token's error.
 * @typedef {{number: number, ids: number[], good: (number|null)[], bad: (number|null)[], errors: string[]}} Sequence
 * @type {{text: string, first: {module: string, sequence: number, token: number}|null,
 *     modules: {path: string, isLayer: boolean}[], sequenceCount: number, sequences: Sequence[]}}
 */
const data = JSON.parse(byId("data").textContent);

const GAP_HEIGHT = 56;
const AXIS_HEIGHT = 18;
const ROW_HEIGHT = 14;
const MAX_CANVAS_SIDE = 16000;
const DECADES = 2.5; // The colours span this many decades below the largest error.

const canvas = typedById("map", HTMLCanvasElement);
const chooser = typedById("sequence", HTMLSelectElement);
const showsAll = typedById("all", HTMLInputElement);

/** Returns NaN for a token that was not measured. @type {(codes: string, token: number) => number} */
function errorAt(codes, token) {
  if (token >= codes.length || codes[token] === " ") return NaN;
  return codes[token] === "0" ? 0 : 10 ** ((codes.charCodeAt(token) - 64) / 6 - 9);
}

/** @type {(sequence: Sequence, token: number) => number} */
const gapAt = ({ good, bad }, token) => (bad[token] ?? NaN) - (good[token] ?? NaN);

/** @type {(name: string) => string} */
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);

/** Works out what is shown, and where. */
function layOut() {
  const sequence = data.sequences[chooser.selectedIndex];
  const rows = data.modules
    .map((module, index) => ({ ...module, codes: sequence.errors[index] }))
    .filter((row) => showsAll.checked || row.isLayer || row.path === data.first?.module);
  const left = 12 + 6.7 * Math.max(20, ...rows.map((row) => row.path.length));
  const count = sequence.ids.length;
  const fitting = Math.max(3, Math.min(28, (byId("scroller").clientWidth - left - 20) / count));
  const width = Math.min(fitting, (MAX_CANVAS_SIDE - left) / count);
  const height = Math.min(ROW_HEIGHT, MAX_CANVAS_SIDE / (rows.length + 6));
  return { sequence, rows, left, count, width, height, top: GAP_HEIGHT + AXIS_HEIGHT };
}

/** @type {(pen: CanvasRenderingContext2D, layout: ReturnType<typeof layOut>) => void} */
function drawGaps(pen, { sequence, left, count, width, top }) {
  const gaps = sequence.ids.map((_, token) => Math.abs(gapAt(sequence, token)) || 0);
  const largest = gaps.reduce((a, b) => Math.max(a, b), 0);
  pen.fillStyle = colour("--accent");
  gaps.forEach((gap, token) => {
    const height = largest && (gap / largest) * (GAP_HEIGHT - 4);
    pen.fillRect(left + token * width, GAP_HEIGHT - height, width * 0.85, height);
  });
  pen.fillStyle = colour("--muted");
  pen.fillText("Gap in log-probability", 0, GAP_HEIGHT - 22);
  pen.fillText(`up to ${largest.toPrecision(2)}`, 0, GAP_HEIGHT - 8);
  pen.fillText("Token", 0, top - 5);
  for (let token = 0; token < count; token += Math.ceil(40 / width)) {
    pen.fillText(String(token), left + token * width, top - 5);
  }
}

function draw() {
  const layout = layOut();
  const { sequence, rows, left, count, width, height, top } = layout;
  const sides = [left + count * width + 16, top + rows.length * height + 2];
  const scale = Math.min(devicePixelRatio, MAX_CANVAS_SIDE / Math.max(...sides));
  [canvas.width, canvas.height] = sides.map((side) => side * scale);
  canvas.style.width = `${sides[0]}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = `11px ${colour("--mono")}`;
  drawGaps(pen, layout);
  let most = 1e-9;
  for (const { codes } of rows) {
    for (let token = 0; token < count; token++) most = Math.max(most, errorAt(codes, token) || 0);
  }
  byId("least").textContent = (most / 10 ** DECADES).toExponential(0);
  byId("most").textContent = most.toExponential(0);
  const [text, unmeasured, bad] = ["--text", "--line", "--bad"].map(colour);
  rows.forEach(({ path, codes }, row) => {
    const y = top + row * height;
    pen.globalAlpha = 1;
    pen.fillStyle = text;
    pen.fillText(path, 0, y + height - 3);
    for (let token = 0; token < count; token++) {
      const error = errorAt(codes, token);
      pen.fillStyle = Number.isNaN(error) ? unmeasured : bad;
      pen.globalAlpha = Number.isNaN(error) ? 1 : Math.max(0, 1 + Math.log10(error / most) / DECADES) ** 2;
      pen.fillRect(left + token * width, y, width, height);
    }
  });
  const row = rows.findIndex(({ path }) => path === data.first?.module);
  if (row < 0 || data.first.sequence !== sequence.number) return;
  pen.globalAlpha = 1;
  pen.lineWidth = 2;
  pen.strokeStyle = text;
  pen.strokeRect(left + data.first.token * width, top + row * height, width, height);
}

/** @type {(event: MouseEvent) => void} */
function describe(event) {
  const { sequence, rows, left, count, width, height, top } = layOut();
  const token = Math.floor((event.offsetX - left) / width);
  if (token < 0 || token >= count) return;
  const parts = [`Token ${token} has the id ${sequence.ids[token]}.`];
  if (!Number.isNaN(gapAt(sequence, token))) {
    parts.push(`Its log-probability is ${sequence.good[token]} in the good run and ${sequence.bad[token]} in the bad run.`);
  }
  const row = rows[Math.floor((event.offsetY - top) / height)];
  const error = row ? errorAt(row.codes, token) : NaN;
  if (row) parts.push(`${row.path}: ${Number.isNaN(error) ? "not compared" : `about ${error.toPrecision(2)}`}.`);
  byId("cell").textContent = parts.join(" ");
}

const [headline, ...lines] = data.text.split("\n");
byId("headline").textContent = headline;
byId("verdict").textContent = lines.join("\n").trim();
byId("map-card").hidden = data.sequences.length === 0;
if (data.sequences.length < data.sequenceCount) {
  byId("left-out").textContent = `This page has ${data.sequences.length} of the ${data.sequenceCount} sequences.`;
}
if (data.sequences.length) {
  chooser.append(...data.sequences.map(({ number }) => element("option", "", `Sequence ${number}`)));
  chooser.selectedIndex = Math.max(0, data.sequences.findIndex(({ number }) => number === data.first?.sequence));
  chooser.onchange = showsAll.onchange = window.onresize = draw;
  canvas.onmousemove = describe;
  draw();
}
