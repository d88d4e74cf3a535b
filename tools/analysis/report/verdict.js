// Shows the parts that are text: the verdict, one call's details, and the dumps that were compared.

/** @type {() => void} */
function showVerdict() {
  const { diverged, first, gaps, notes, good, bad } = data.report;
  byId("runs").textContent = `good: ${good} \u2003 bad: ${bad}`;
  const card = byId("verdict");
  card.classList.add(diverged ? "differs" : diverged === null ? "lone" : "identical");
  card.append(element("h1", "", data.headline));
  if (first) {
    const module = first.module ? ` It is in ${first.module}.` : "";
    card.append(element("p", "", `${first.summary}${module} ${first.hint ?? ""}`));
    if (first.source) {
      const { file, line, code } = first.source;
      card.append(element("pre", "", `${file}:${line}\n    ${code}`));
    }
    const rows = first.evidence.map((each) => [
      each.call === first.name ? each.slot : `${each.slot} of ${each.call}`,
      each.good,
      each.bad,
      [each.error === null ? "" : formatError(each.error), each.pattern].filter(Boolean).join(", "),
    ]);
    if (rows.length) card.append(table(["", "Good", "Bad", "Error"], rows));
  }
  for (const line of [...gaps.slice(0, 10), ...notes]) card.append(element("p", "note", line));
}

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
    element("pre", "", call.stack || "The dump has no stack for this call."),
  );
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
