// Shows the top of the page: the daemon, the job's headline figures, and any alerts.

/** @typedef {{key: string, tone: "warn"|"bad", label: string, text: string}} Alert */
/** @typedef {{key: string, value: string, note: string, tone?: string}} Tile */

const MAX_ALERTS_OF_A_KIND = 3;

/** @type {(list: HTMLElement, alerts: Alert[]) => void} */
function showAlerts(list, alerts) {
  const create = () => element("li", "", element("strong"), " ", element("span"));
  syncChildren(list, alerts, create, (item, { tone, label, text }) => {
    item.className = tone;
    setText(item.firstChild, label);
    setText(item.lastChild, text);
  });
}

/**
 * Returns one alert for each reason, since a thousand ranks tend to fail for the same one.
 * @type {<T>(label: string, items: T[], reasonOf: (item: T) => string,
 *            describe: (items: T[]) => string) => Alert[]}
 */
function alertsByReason(label, items, reasonOf, describe) {
  const groups = [...groupBy(items, reasonOf)];
  const shown = groups.slice(0, MAX_ALERTS_OF_A_KIND);
  const texts = shown.map(([reason, group]) => `${describe(group)}: ${reason}`);
  const rest = items.filter((item) => !shown.some(([reason]) => reason === reasonOf(item)));
  if (rest.length > 0) texts.push(`${describe(rest)}, for other reasons.`);
  return texts.map((text, index) => ({ key: label + index, tone: "bad", label, text }));
}

/** @type {(nodes: DaemonNode[]) => void} */
function showNodes(nodes) {
  const down = nodes.filter((node) => !node.reachable);
  const [only] = nodes;
  setText(
    byId("daemon"),
    nodes.length === 1 && only.reachable
      ? `tensortapd ${only.version} on ${only.node}, up ${formatDuration(only.uptime_seconds)}`
      : `${formatCount(nodes.length - down.length)} of ${counted(nodes.length, "node")} answered`,
  );
  const describe = (group) => formatList(group.map((node) => node.node));
  const alerts = alertsByReason("Unreachable", down, (node) => node.error, describe);
  showAlerts(byId("node-alerts"), alerts);
}

/** @type {(job: Job) => Alert[]} */
function alertsOf(job) {
  const alerts = [];
  const add = (tone, label, text) => alerts.push({ key: label, tone, label, text });
  const who = (processes) => capitalized(namesOf(processes));
  if (job.stalled_seconds) {
    add("bad", "Stalled", `No rank has begun a step for ${formatDuration(job.stalled_seconds)}.`);
  }
  const dead = job.ranks.filter((process) => process.state === "died");
  if (dead.length > 0) add("bad", "Died", `${who(dead)} left without a clean exit.`);
  if (job.missing_ranks) {
    add("warn", "Missing", `Not attached here: rank ${formatList(job.missing_ranks.split(","))}.`);
  }
  const slow = job.ranks.filter((process) => process.straggler);
  if (slow.length > 0) {
    const each = slow.map((process) => `${nameOf(process)} is ${process.straggler}`);
    add("warn", "Straggler", `${capitalized(formatList(each, 4))}.`);
  }
  const alerted = job.ranks.filter((process) => process.alerts?.count);
  if (alerted.length > 0) {
    const count = alerted.reduce((sum, process) => sum + process.alerts.count, 0);
    const { first, latest } = alerted[0].alerts;
    const since = latest === first ? "" : ` Latest: ${latest}`;
    add("bad", "Monitor", `${counted(count, "alert")} on ${namesOf(alerted)}. First: ${first}${since}`);
  }
  const troubled = job.ranks.filter((process) => process.problem);
  return [...alerts, ...alertsByReason("Problem", troubled, (process) => process.problem, who)];
}

/** @type {(ranks: Process[]) => Tile} */
function nonFiniteTile(ranks) {
  const key = "First non-finite value";
  const hit = ranks.filter((process) => process.first_non_finite);
  if (hit.length === 0) return { key, value: "None", note: "in the recorded steps" };
  const step = Math.min(...hit.map((process) => process.first_non_finite.step));
  const earliest = hit.filter((process) => process.first_non_finite.step === step);
  const first = earliest[0].first_non_finite;
  const others = earliest.length > 1 ? `; also ${namesOf(earliest.slice(1))}` : "";
  return {
    key,
    value: formatSighting(first),
    note: `${nameOf(earliest[0])}, ${first.call}${others}`,
    tone: first.kind === "nan" ? "bad" : "warn",
  };
}

/** @type {(job: Job) => Tile[]} */
function tilesOf({ ranks, world_size }) {
  const live = ranks.filter((process) => !hasLeft(process));
  const total = (processes, key) => processes.reduce((sum, process) => sum + process[key], 0);
  const paces = live.map((process) => process.seconds_per_step).filter(Boolean);
  const pace = paces.sort((a, b) => a - b)[paces.length >> 1];
  const dropped = total(ranks, "records_dropped");
  return [
    {
      key: "Ranks attached",
      value: `${formatCount(live.length)} / ${formatCount(world_size)}`,
      note: `on ${counted(new Set(ranks.map((process) => process.node)).size, "node")}`,
    },
    {
      key: "Step",
      value: String(Math.max(0, ...ranks.map((process) => process.step))),
      note: pace ? `${Number(pace.toPrecision(2))} s per step` : "",
    },
    {
      key: "Records",
      value: formatCount(total(ranks, "records_written")),
      note: `${formatCount(total(live, "records_per_second"))} per second`,
    },
    {
      key: "Dropped",
      value: formatCount(dropped),
      note: counted(total(ranks, "steps_incomplete"), "incomplete step"),
      tone: dropped > 0 ? "warn" : "",
    },
    nonFiniteTile(ranks),
  ];
}

/** @type {(job: Job) => void} */
function showSummary(job) {
  setText(byId("job-name"), job.job);
  if (job.ended) setBadge(byId("job-state"), "ended", "");
  else if (job.stalled_seconds) setBadge(byId("job-state"), "stalled", "bad");
  else setBadge(byId("job-state"), "running", "good");
  const configs = job.ranks
    .filter((process) => job.ended || !hasLeft(process))
    .map(({ task, level, dump_path }) => `${task}/${level} to ${dump_path}`);
  setText(byId("job-config"), formatList([...new Set(configs)], 2, "; "));
  showAlerts(byId("job-alerts"), alertsOf(job));

  const create = () =>
    element("div", "", element("dt"), element("dd", "value"), element("dd", "note"));
  syncChildren(byId("tiles"), tilesOf(job), create, (tile, { key, value, note, tone = "" }) => {
    tile.className = tone;
    [key, value, note].forEach((text, index) => setText(tile.children[index], text));
  });
}
