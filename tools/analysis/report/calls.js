// Unpacks the data that html_report.cc wrote, and has the helpers that every view uses.

/** @type {(titles: string[], rows: (Node|string)[][]) => HTMLElement} */
function table(titles, rows) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const made = element("table", "", line("th", titles));
  for (const row of rows) made.append(line("td", row));
  return made;
}

const STATES = [
  { tone: "uncompared", label: "not compared", weight: 0 },
  { tone: "identical", label: "identical", weight: 1 },
  { tone: "rounding", label: "rounding", weight: 2 },
  { tone: "differs", label: "differs", weight: 3 },
  { tone: "lone", label: "only in the bad run", weight: 0 },
  { tone: "lone", label: "only in the good run", weight: 0 },
  { tone: "rounding", label: "equal statistics", weight: 1.5 },
];

/**
 * @typedef {object} Call
 * @property {number} index The position in the order of execution.
 * @property {string} name
 * @property {{tone: string, label: string, weight: number}} state
 * @property {number} error
 * @property {number} allowed
 * @property {string} module
 * @property {string} source The user's own line, and then that of the library that it called.
 * @property {string} stack
 * @property {string} partner The paired call's name, or empty if it is the same.
 * @property {number[]} slots Indices into `data.texts`: a slot, its good and its bad value, and so on.
 */

const data = JSON.parse(byId("data").textContent);

/** @type {Call[]} */
const calls = data.calls.map(([name, state, error, allowed, module, source, stack, partner, slots], index) => ({
  index,
  name: data.texts[name],
  state: STATES[state],
  error,
  allowed,
  module: data.texts[module],
  source: data.texts[source],
  stack: data.texts[stack],
  partner: data.texts[partner],
  slots,
}));

/** @type {(error: number) => string} */
const formatError = (error) => (error === 0 ? "0" : error.toExponential(1));

/** @type {(call: Call) => string} */
const outcomeOf = (call) => (call.error > 0 ? formatError(call.error) : call.state.label);

/** @type {(a: Call, b: Call) => boolean} */
const isWorse = (a, b) => (a.state.weight - b.state.weight || a.error - b.error) > 0;
