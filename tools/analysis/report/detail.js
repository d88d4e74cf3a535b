// Shows one call's details, and the dumps that were compared.

/** @type {(call: Call) => void} */
function showDetail(call) {
  const facts = [call.state.label];
  if (call.error > 0) facts.push(`error ${formatError(call.error)}`);
  if (call.allowed > 0) facts.push(`rounding explains ${formatError(call.allowed)}`);
  if (call.module) facts.push(`in ${call.module}`);
  if (call.partner) facts.push(`paired with ${call.partner}`);
  const rows = [];
  for (let at = 0; at < call.slots.length; at += 3) {
    rows.push(call.slots.slice(at, at + 3).map((text) => data.texts[text]));
  }
  byId("detail").replaceChildren(
    element("h2", "", call.name),
    element("p", "note", facts.join(" \u00b7 ")),
    table(["", "Good", "Bad"], rows),
    element("pre", "", call.source || "The dump has no stack for this call."),
  );
  if (call.stack === call.source) return;
  byId("detail").append(element("details", "", element("summary", "note", "The whole stack"), element("pre", "", call.stack)));
}

/** @type {() => void} */
function showDumps() {
  const titles = ["Step", "Rank", "Compared", "Identical", "Differing", "Only good", "Only bad"];
  const rows = data.report.dumps.map((dump) =>
    [dump.step, dump.rank, dump.compared, dump.identical, dump.differing, dump.only_good.count, dump.only_bad.count].map(String),
  );
  byId("dumps").append(
    element("h2", "", "Calls in each dump"),
    table(titles, rows),
    element("p", "note", "For a report on another step or rank, add --step and --rank."),
  );
}
