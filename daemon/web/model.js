// Arranges /status.json, which client/cluster/view_json.cc writes, by job and by step.

/**
 * @typedef {{nodes: DaemonNode[], jobs: JobEntry[], processes: Process[], departed: Process[]}} View
 * @typedef {{node: string, reachable: boolean, error?: string, version?: string,
 *     uptime_seconds?: number}} DaemonNode
 * @typedef {{job: string, world_size: number, ended: boolean, missing_ranks: ?string,
 *     stalled_seconds: ?number}} JobEntry
 * @typedef {JobEntry & {ranks: Process[]}} Job A job, with its processes in the order of their ranks.
 * @typedef {{job: string, node: string, host: string, pid: number, rank: ?number, step: number,
 *     state: string, straggler: ?string, task: string, level: string, records_written: number,
 *     records_per_second: number, records_dropped: number, ring_fill: number,
 *     seconds_per_step: ?number, steps_recorded: number, steps_incomplete: number,
 *     last_call: string, first_non_finite: ?Sighting, first_nan: ?Sighting, dump_path: string,
 *     alerts: ?{count: number, first: ?string, latest: ?string}, problem: string,
 *     command_line: string[], history: StepSummary[]}} Process
 * @typedef {{step: number, records: number, nan_records: number, inf_records: number,
 *     complete: boolean, forward_norm: ?number, backward_norm: ?number,
 *     gradient_norm: ?number}} StepSummary
 * @typedef {{step: number, call: string, kind: "nan"|"inf"}} Sighting
 * @typedef {{step: number, entries: {process: Process, summary: StepSummary}[]}} Column
 */

// Ranks that are far apart have different steps,
// so there can be more columns than one rank's history has.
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
 * Returns the jobs, with those that are running first.
 * @type {(view: View) => Job[]}
 */
function jobsOf(view) {
  const ranks = groupBy([...view.processes, ...view.departed], (process) => process.job);
  const inOrder = (a, b) => (a.rank ?? -1) - (b.rank ?? -1) || a.pid - b.pid;
  return view.jobs
    .map((job) => ({ ...job, ranks: (ranks.get(job.job) ?? []).sort(inOrder) }))
    .sort((a, b) => Number(a.ended) - Number(b.ended));
}

/**
 * Returns the last steps that any rank recorded, oldest first.
 * @type {(ranks: Process[]) => Column[]}
 */
function columnsOf(ranks) {
  const byStep = new Map();
  for (const process of ranks) {
    for (const summary of process.history) {
      if (!byStep.has(summary.step)) byStep.set(summary.step, []);
      const entries = byStep.get(summary.step);
      // If a script recorded a step twice, the second recording counts.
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
 * Returns whether the step is older than the part of the process's history that the daemon sent.
 * @type {(process: Process, step: number) => boolean}
 */
const isBeforeHistory = ({ history, steps_recorded }, step) =>
  history.length > 0 && steps_recorded > history.length && step < history[0].step;
