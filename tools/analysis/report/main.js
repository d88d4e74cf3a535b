// Joins the views, and begins at the call that the verdict names.

/** @type {(call: Call) => void} */
function select(call) {
  plot.select(call);
  list.select(call);
  showDetail(call);
}

showVerdict((call) => {
  list.reveal(call);
  select(call);
});
showMeasurements();
showDumps();
byId("plot-title").textContent = `Relative error along step ${data.step} on rank ${data.rank}`;
const plot = new ErrorPlot(select);
const list = new CallList(select);
if (calls.length) {
  const start = (findings[0] && callOf(findings[0])) ?? calls[0];
  byId("tree").append(branchView(buildTree(), start.module, (path) => list.filter(path)));
  select(start);
}
