// Shows the verdict: the findings in their rank, and the details of the one that is chosen.

/** @typedef {Record<string, any>} Finding It has the JSON report's keys, and `code` for its source lines. */

/** @type {Finding[]} */
const findings = [...data.report.findings, ...data.report.set_aside].map((each, at) => ({ ...each, code: data.sources[at] }));

/** @type {(finding: Finding) => boolean} */
const isInShownDump = (finding) => finding.step === data.step && finding.rank === data.rank;

/** @type {(finding: Finding) => Call|undefined} */
function callOf(finding) {
  if (!isInShownDump(finding)) return undefined;
  const isInGoodRun = (call) => call.state.label === "only in the good run";
  return calls.find((call) => call.name === finding.name && isInGoodRun(call) === (finding.cause === "missing"));
}

/** @type {(finding: Finding) => HTMLElement} */
function factsOf(finding) {
  const { name, module, parameter, partner, input_error: inputError, reaches } = finding;
  const facts = {
    Module: module,
    Weight: parameter,
    Partner: partner !== name && partner,
    Inputs: inputError !== null && (inputError === 0 ? "identical" : `within ${formatError(inputError)}`),
    Reaches: reaches,
  };
  const list = element("dl");
  for (const [label, text] of Object.entries(facts)) {
    if (text) list.append(element("dt", "", label), element("dd", "", text));
  }
  return list;
}

/** @type {(finding: Finding) => HTMLElement} */
function evidenceOf(finding) {
  const rows = finding.evidence.map(({ call, slot, good, bad, error, allowed, pattern }) => {
    const size = error === null ? "" : formatError(error);
    const limit = error > allowed ? `, but rounding explains only ${formatError(allowed)}` : "";
    return [call === finding.name ? slot : `${slot} of ${call}`, good, bad, [size + limit, pattern].filter(Boolean).join("; ")];
  });
  return table(["", "Good", "Bad", "Error"], rows);
}

/** @type {(finding: Finding) => HTMLElement[]} */
function detailsOf(finding) {
  const { summary, code, evidence, repeats, borderline, hint, step, rank } = finding;
  const remarks = [
    repeats > 0 && `The same happens in ${repeats} later call${repeats > 1 ? "s" : ""}.`,
    borderline &&
      "This is borderline, because the error is only just beyond its limit. To be sure, give a second good run as --baseline.",
    hint,
    !isInShownDump(finding) && `This call is not among those below. For its report, add --step ${step} --rank ${rank}.`,
  ];
  return [
    element("p", "summary", summary),
    code && element("pre", "", code),
    factsOf(finding),
    evidence.length > 0 && evidenceOf(finding),
    ...remarks.map((text) => text && element("p", "", text)),
  ].filter(Boolean);
}

/** @type {(finding: Finding, at: number) => HTMLElement} */
function choiceOf(finding, at) {
  const isSetAside = at >= data.report.findings.length;
  const tags = [isSetAside && "set aside", finding.borderline && "borderline", finding.repeats > 0 && `${finding.repeats + 1} calls`];
  return element(
    "button",
    "choice",
    isSetAside ? "\u2013" : `${at + 1}.`,
    element("code", "name", finding.name),
    ...tags.filter(Boolean).map((tag) => element("span", "tag", tag)),
    element("span", "name note", finding.summary),
  );
}

/**
 * Shows the first finding's details, or those of the one that the user chooses.
 * @type {(onChoose: (call: Call) => void) => void}
 */
function showVerdict(onChoose) {
  const { diverged, gaps, notes, good, bad } = data.report;
  byId("runs").textContent = `good: ${good} \u2003 bad: ${bad}`;
  const card = byId("verdict");
  card.classList.add(diverged ? "differs" : diverged === null ? "lone" : "identical");
  card.append(element("h1", "", data.headline));
  if (findings.length) {
    const choices = findings.map(choiceOf);
    const details = Object.assign(element("div"), { id: "finding" });
    const show = (chosen) => {
      choices.forEach((choice, at) => (choice.ariaPressed = String(at === chosen)));
      details.replaceChildren(...detailsOf(findings[chosen]));
    };
    choices.forEach((choice, at) => {
      choice.onclick = () => {
        show(at);
        const call = callOf(findings[at]);
        if (call) onChoose(call);
      };
    });
    if (findings.length > 1 || !diverged) card.append(element("div", "findings", ...choices));
    card.append(details);
    show(0);
  }
  for (const line of [...gaps.slice(0, 10), ...notes]) card.append(element("p", "note", line));
}
