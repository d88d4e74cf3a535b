// Asks the daemon once a second, and shows the chosen job.

const POLL_MS = 1000;
// Leaves the browser some time when a large cluster's answer takes the whole second.
const MIN_REST_MS = 250;
const TIMEOUT_MS = 10000;

const jobChooser = typedById("jobs", HTMLSelectElement);
const rankTable = new RankTable();
const stepMap = new StepMap();
const normCharts = new NormCharts();

/** @type {Job[]} */
let knownJobs = [];
/** @type {?string} */
let shownName = null;
/** @type {?Date} */
let lastAnswer = null;

/**
 * Returns the job to show. A job that the page's address names comes first, so that links work.
 * @type {(preferred: ?string) => Job|undefined}
 */
function chosenJob(preferred) {
  const named = (name) => knownJobs.find((job) => job.job === name);
  const linked = new URLSearchParams(location.hash.slice(1)).get("job");
  return named(linked) ?? named(preferred) ?? knownJobs[0];
}

/** @type {(chosen: Job|undefined) => void} */
function showChooser(chosen) {
  byId("chooser").hidden = knownJobs.length < 2;
  const items = knownJobs.map((job) => ({ key: job.job, job }));
  syncChildren(jobChooser, items, () => element("option"), (option, { job }) => {
    const notes = [
      job.ended && "ended",
      job.ranks.some((process) => process.first_non_finite) && "non-finite",
      (job.stalled_seconds || job.ranks.some(needsAttention)) && "needs attention",
    ].filter(Boolean);
    if (option.value !== job.job) option.value = job.job;
    setText(option, notes.length > 0 ? `${job.job} (${notes.join(", ")})` : job.job);
  });
  // Setting the value needlessly would disturb a list that is open.
  if (chosen && jobChooser.value !== chosen.job) jobChooser.value = chosen.job;
}

/** @param {?string} [preferred] By default the page stays with its job, even once it ends. */
function showJob(preferred = shownName) {
  const job = chosenJob(preferred);
  showChooser(job);
  byId("no-job").hidden = Boolean(job) || !lastAnswer;
  byId("job").hidden = !job;
  document.title = job ? `${job.job} · tensortap` : "tensortap";
  if (!job) return;
  if (job.job !== shownName) {
    shownName = job.job;
    getSelection().removeAllRanges();
    rankTable.reset();
    stepMap.reset();
  }
  showSummary(job);
  rankTable.show(job.ranks);

  const columns = columnsOf(job.ranks);
  const isIdle = job.ranks.every((process) => process.state !== "recording");
  byId("plots").hidden = columns.length === 0;
  byId("no-steps").hidden = columns.length > 0;
  byId("no-steps-ended").hidden = !job.ended;
  byId("no-steps-idle").hidden = job.ended || !isIdle;
  byId("no-steps-yet").hidden = job.ended || isIdle;
  if (columns.length === 0) return;
  stepMap.show(job.ranks, columns);
  normCharts.show(job.ranks, columns);
}

/** @type {(view: View) => void} */
function render(view) {
  const wasRunning = new Set(knownJobs.filter((job) => !job.ended).map((job) => job.job));
  knownJobs = jobsOf(view);
  // A job that starts while an ended one is shown is most likely a restart of that job.
  const started = knownJobs.find((job) => !job.ended && !wasRunning.has(job.job));
  const hasEnded = knownJobs.find((job) => job.job === shownName)?.ended;
  showNodes(view.nodes);
  showJob(hasEnded ? started?.job : undefined);
}

/** @type {(reason: ?string) => void} The reason is null if the daemon answered. */
function showConnection(reason) {
  setBadge(byId("link"), reason ? "Offline" : "Live", reason ? "bad" : "good");
  byId("offline").hidden = !reason;
  if (!reason) return;
  const age = lastAnswer ? ` The page shows the status as of ${lastAnswer.toLocaleTimeString()}.` : "";
  setText(byId("offline"), `${reason}${age} Still trying.`);
}

/** @returns {Promise<{view?: View, failure?: string}>} */
async function fetchView() {
  try {
    // A relative address would inherit any credentials in the page's, which fetch refuses.
    // The query has the token.
    const response = await fetch(location.origin + "/status.json" + location.search, {
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok) return { view: await response.json() };
    return { failure: `The daemon refused (${response.status}): ${await response.text()}` };
  } catch {
    return { failure: "The daemon isn't answering." };
  }
}

async function poll() {
  const began = performance.now();
  try {
    // Each answer may cost a survey of the whole cluster, which a hidden tab isn't worth.
    if (document.hidden && lastAnswer) return;
    const { view, failure } = await fetchView();
    showConnection(failure ?? null);
    if (!view) return;
    lastAnswer = new Date();
    render(view);
  } finally {
    setTimeout(poll, Math.max(MIN_REST_MS, began + POLL_MS - performance.now()));
  }
}

jobChooser.addEventListener("change", () => {
  location.hash = new URLSearchParams({ job: jobChooser.value }).toString();
});
addEventListener("hashchange", () => showJob());
addEventListener("resize", () => showJob());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  colours.clear();
  showJob();
});
poll();
