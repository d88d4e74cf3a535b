// Joins the views, and begins at the call that the verdict names.

/** @type {(call: Call) => void} */
function select(call) {
  plot.select(call);
  list.select(call);
  showDetail(call);
}

showVerdict();
showDumps();
byId("plot-title").textContent = `Relative error along step ${data.step} on rank ${data.rank}`;
const plot = new ErrorPlot(select);
const list = new CallList(select);
if (calls.length) {
  const { first } = data.report;
  const isInGoodRun = (call) => call.state.label === "only in the good run";
  const named = calls.find((call) => call.name === first?.name && isInGoodRun(call) === (first.cause === "missing"));
  const start = named ?? calls[0];
  byId("tree").append(branchView(buildTree(), start.module, (path) => list.filter(path)));
  select(start);
}
