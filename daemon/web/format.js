// Formats numbers and lists as text.

const WHOLE_NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const MAX_LISTED = 8;

/** @type {(value: number) => string} */
const formatCount = (value) => WHOLE_NUMBER.format(value);

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(text: string) => string} */
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(sighting: Sighting) => string} */
const formatSighting = ({ kind, step }) => `${kind === "nan" ? "NaN" : "Inf"} at step ${step}`;

/** @type {(seconds: number) => string} */
function formatDuration(seconds) {
  const whole = Math.floor(seconds);
  const padded = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m${padded(whole)}s`;
  return `${Math.floor(whole / 3600)}h${padded(whole / 60)}m`;
}

/** @type {(value: ?number) => string} */
function formatNorm(value) {
  if (value === null) return "no finite norm";
  if (value !== 0 && (value < 1e-3 || value >= 1e4)) {
    return Number(value.toPrecision(4)).toExponential().replace("+", "");
  }
  return String(Number(value.toPrecision(4)));
}

/** @type {(items: string[], limit?: number, separator?: string) => string} */
function formatList(items, limit = MAX_LISTED, separator = ", ") {
  const shown = items.slice(0, limit).join(separator);
  return items.length > limit ? `${shown} and ${formatCount(items.length - limit)} more` : shown;
}

/** @type {(process: Process) => string} */
const nameOf = (process) => (process.rank === null ? `pid ${process.pid}` : `rank ${process.rank}`);

/**
 * Returns text such as "ranks 0-3, 7". The processes must be in order.
 * @type {(processes: Process[]) => string}
 */
function namesOf(processes) {
  if (processes.length === 1 || processes.some((process) => process.rank === null)) {
    return formatList(processes.map(nameOf));
  }
  const runs = [];
  for (const { rank } of processes) {
    if (runs.length > 0 && rank <= runs.at(-1).last + 1) runs.at(-1).last = rank;
    else runs.push({ first: rank, last: rank });
  }
  const texts = runs.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`));
  if (runs.length <= MAX_LISTED) return `ranks ${texts.join(", ")}`;
  return `${counted(processes.length, "rank")} (${texts.slice(0, MAX_LISTED).join(", ")}, …)`;
}
