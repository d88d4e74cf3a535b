// Arranges /status.json, which client/cluster/view_json.cc writes, by job and by step.

/**
 * @typedef {{nodes: Object[], jobs: Object[], processes: Process[], departed: Process[]}} View
 * @typedef {Object} Process An entry of `processes` or `departed`.
 * @typedef {Object} StepSummary An entry of a process's `history`.
 * @typedef {{step: number, call: string, kind: "nan"|"inf"}} Sighting
 * @typedef {Object} Job An entry of `jobs`, with its processes in order as `ranks`.
 * @typedef {{step: number, entries: {process: Process, summary: StepSummary}[]}} Column
 */

// Ranks that are far apart have different steps, so there can be more than any one's history.
const MAX_COLUMNS = 256;

/** @type {<T>(items: T[], keyOf: (item: T) => any) => Map<any, T[]>} */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** @type {(process: Process) => boolean} */
const hasLeft = (process) => process.state === "exited" || process.state === "died";

/** @type {(process: Process) => boolean} */
const needsAttention = (process) =>
  process.state === "died" || Boolean(process.problem || process.straggler);

/** @type {(summary: StepSummary) => "nan"|"inf"|"incomplete"|"clean"} */
function stateOf(summary) {
  if (summary.nan_records > 0) return "nan";
  if (summary.inf_records > 0) return "inf";
  return summary.complete ? "clean" : "incomplete";
}

/**
 * Those that are running come first.
 * @type {(view: View) => Job[]}
 */
function jobsOf(view) {
  const ranks = groupBy([...view.processes, ...view.departed], (process) => process.job);
  const inOrder = (a, b) => (a.rank ?? -1) - (b.rank ?? -1) || a.pid - b.pid;
  return view.jobs
    .map((job) => ({ ...job, ranks: (ranks.get(job.job) ?? []).sort(inOrder) }))
    .sort((a, b) => a.ended - b.ended);
}

/**
 * The last steps that any rank recorded, oldest first.
 * @type {(ranks: Process[]) => Column[]}
 */
function columnsOf(ranks) {
  const byStep = new Map();
  for (const process of ranks) {
    for (const summary of process.history) {
      if (!byStep.has(summary.step)) byStep.set(summary.step, []);
      const entries = byStep.get(summary.step);
      // Of a step that a script recorded twice, the second time counts.
      if (entries.at(-1)?.process === process) entries.pop();
      entries.push({ process, summary });
    }
  }
  return [...byStep]
    .map(([step, entries]) => ({ step, entries }))
    .sort((a, b) => a.step - b.step)
    .slice(-MAX_COLUMNS);
}

/**
 * Whether the step is from before the part of its history that the daemon sent.
 * @type {(process: Process, step: number) => boolean}
 */
const isBeforeHistory = ({ history, steps_recorded }, step) =>
  history.length > 0 && steps_recorded > history.length && step < history[0].step;
