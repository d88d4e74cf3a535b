// Shows what was measured beside the verdict: the results' errors, the settings and the layers.

const RESULTS = {
  weights: "weights",
  outputs: "outputs",
  last_result: "last result",
  loss: "loss",
  gradients: "gradients",
  updates: "updates",
};

/**
 * Adds nothing if there are no rows.
 * @type {(id: string, title: string, columns: string[], rows: (Node|string)[][]) => void}
 */
function addMeasurement(id, title, columns, rows) {
  if (!rows.length) return;
  const card = element("section", "card", element("h2", "", title), element("div", "scroller", table(columns, rows)));
  byId("measurements").append(Object.assign(card, { id }));
}

/** @type {(share: number) => HTMLElement} */
function barOf(share) {
  const bar = element("div", "bar");
  bar.style.setProperty("--share", `${100 * share}%`);
  return bar;
}

/** @type {() => void} */
function showMeasurements() {
  const { results, settings, layers } = data.report;
  const compared = Object.keys(RESULTS).filter((key) => results[key] !== null);
  addMeasurement(
    "results",
    "Errors relative to the good run",
    compared.map((key) => RESULTS[key]),
    compared.length ? [compared.map((key) => formatError(results[key]))] : [],
  );
  addMeasurement(
    "settings",
    "Settings that differ",
    ["Setting", "Good", "Bad"],
    settings.map(({ name, good, bad }) => [name, good, bad]),
  );
  const most = layers.reduce((high, { added }) => Math.max(high, added), 0);
  if (most === 0) return;
  addMeasurement(
    "layers",
    "The error that each layer adds",
    ["Layer", "Input", "Output", "Added", ""],
    layers.map(({ module, input, output, added }) => [module, ...[input, output, added].map(formatError), barOf(added / most)]),
  );
}
