
const STATUSES = ["pass", "fail", "skip", "xfail", "xpass"];
const IDENTITY_CHECKS = ["repeat", "schedule", "stream_order", "early_start", "side_stream", "graph_replay", "graph_lifetime", "in_place", "row_alone", "alignment", "strides", "float32_chain", "exported_chain"];
const MEMORY_CHECKS = ["guard_pages", "canaries", "outputs_written", "inputs_unchanged", "alignment", "absent_outputs",
  "refusal_writes_nothing", "workspace", "address_space", "shared_memory", "barrier", "race", "unwritten", "crash", "memcheck", "racecheck", "synccheck"];
const operators = unique(data.groups.map((group) => group.op));
const groupsOf = (op) => data.groups.filter((group) => group.op === op);
const ranOperators = operators.filter((op) => groupsOf(op).some((group) => Object.keys(group.checks).length));
const total = (op, name, field) => sum(groupsOf(op), (group) => group.checks[name]?.[field] ?? 0);
const present = (names) => names.filter((name) => data.groups.some((group) => name in group.checks));
const spaced = (name) => name.replaceAll("_", " ");
const whereRun = (run) => (run.hardware === "emulated" ? make("span", "emulated", "the EMULATOR, not on a GPU")
  : make(run.hardware === "gpu" ? "b" : "span", run.hardware === "gpu" ? "" : "emulated", run.device));

function show(id, ...children) {
  byId(id).append(make("div", "", ...children));
  byId(id).hidden = false;
}

function drawVerdict() {
  const { run } = data;
  const counts = Object.fromEntries(STATUSES.map((status) => [status, sum(data.groups, (group) => group.statuses[status])]));
  const word = data.verdict;
  const tone = { Pass: "pass", Fail: "fail" }[word] ?? "skip";
  const shard = run.shard && `only shard ${run.shard.index}/${run.shard.count}`;
  const facts = [shard, run.profile && `profile ${run.profile}`, ...Object.entries(run.variables ?? {}).map((pair) => pair.join(" = ")),
    `precision ${run.precision}`, ...Object.entries(run.precisions ?? {}).map((pair) => pair.join(" at ")),
    `seed ${run.seed}`, run.started, `${run.seconds.toFixed(1)} s`,
    ...Object.entries(run.versions).map((pair) => pair.join(" "))];
  document.title = `${word}: ${run.impl} on ${run.device}`;
  byId("verdict").append(
    make("h1", tone, `${word}: ${STATUSES.filter((status) => counts[status]).map((status) => `${counts[status]} ${status}`).join(", ")}`),
    make("p", "", make("b", "", run.impl), " on ", whereRun(run)), note(facts.filter(Boolean).join(" · ")),
    ...data.untested.map(([pattern, why]) => make("p", "skip", `Nothing of --case ${pattern} ran: ${why}`)));
}

function drawCauses() {
  data.causes.forEach((cause, rank) => {
    const example = cases.find((item) => item.id === cause.cases[0]);
    show("causes", make("h3", "fail", cause.headline), make("p", "", make("b", "", "When: "), cause.when),
      cause.advice && make("p", "", make("b", "", "Next: "), cause.advice), caseRow(example, rank === 0),
      cause.cases.length > 1 && make("details", "", make("summary", "", `All ${cause.cases.length} cases, smallest first`),
        table(["Case"], cause.cases, (id) => [caseLink(id)], 20)));
  });
}

function drawChanges() {
  const { diff } = data;
  if (!diff) return;
  const kinds = diff.titles.map((title, kind) => [title, diff.changes.filter((change) => change[0] === kind)]);
  const onlyBefore = diff.titles.length - 2;
  show("changes", make("p", "", make("b", diff.passed ? "pass" : "fail", diff.verdict),
    ` against ${diff.before.impl} on `, whereRun(diff.before), `, ${diff.before.started}`), diff.notes.map(note),
  kinds.filter(([, changes]) => changes.length).map(([title, changes]) => Object.assign(
    make("details", "", make("summary", "", `${title} (${changes.length})`),
      table(["Case", "Change"], changes, ([kind, id, detail]) => [kind === onlyBefore ? id : caseLink(id), detail], 20)),
    { open: changes[0][0] < 4 })),
  diff.outputs.length > 0 && make("details", "", make("summary", "", "Bit-identical outputs by operator"),
    table(["Operator", "Type", "Bit-identical", "Other bits"], diff.outputs, (row) => row.flat())));
}

function drawDomains() {
  const domains = Object.entries(data.run.domains ?? {});
  if (!domains.length && !data.kernels.length) return;
  show("domains", domains.length > 0 && table(["Check", "It passed with"], domains, ([op, domain]) => [link({ op }, op), domain], 50),
    data.kernels.length > 0 && table(["Kernel", "Tests that launched it"], data.kernels, (row) => row, 20),
    data.unreached.map(([file, lines]) => make("p", "skip", "No case reached ", make("span", "id", `${file}:${lines}`))));
}

function drawOperators() {
  if (data.strength.length) return;
  const types = unique(data.groups.map((group) => group.dtype)).sort();
  const cell = (op, dtype) => {
    const group = groupsOf(op).find((candidate) => candidate.dtype === dtype);
    return STATUSES.filter((status) => group?.statuses[status]).flatMap((status) => [
      link({ op, dtype, status }, make("span", `${status} ${status === "fail" ? "bad" : ""}`, `${group.statuses[status]} ${status}`)), " "]);
  };
  const shown = operators.filter((op) => groupsOf(op).some((group) => STATUSES.some((status) => status !== "skip" && group.statuses[status])));
  const rest = operators.filter((op) => !shown.includes(op));
  show("operators", table(["Operator", ...types], shown, (op) => [link({ op }, op), ...types.map((dtype) => cell(op, dtype))]),
    rest.length > 0 && note(`Skipped entirely: ${rest.join(", ")}`));
}

function drawStrength() {
  if (!data.strength.length) return;
  for (const [kind, title, verb] of [["fault", "Faults", "caught"], ["control", "Sound controls", "flagged"]]) {
    const own = data.strength.filter((item) => item.strength.kind === kind);
    const count = (test) => own.filter((item) => test(item.strength)).length;
    const measured = own.some((item) => "ordinary_test_fails" in item.strength);
    const verdict = (fails) => (fails === undefined ? "–" : make("span", fails === (kind === "fault") ? "pass" : "fail", fails ? verb : "passes"));
    show("strength", make("h3", "", `${title}: ${count((s) => s.failed_cases)} of ${own.length} ${verb}`,
      measured && `; by an ordinary test, ${count((s) => s.ordinary_test_fails)}`),
    kind === "fault" && note("The ordinary test is one call on random inputs at a model's shape, with torch.testing's default tolerances."),
    table(["Kernel", "Class", "This suite", "Ordinary test", "Failed cases", "Checks"], own, ({ id, description, strength }) => [
      [make("div", "id", id), make("div", "faint", description)], strength.fault_class, verdict(strength.failed_cases > 0),
      verdict(strength.ordinary_test_fails),
      make("details", "", make("summary", "", `${strength.failed_cases} of ${strength.cases}`), make("div", "id", strength.examples.join(", "))),
      Object.entries(strength.checks).map(([name, failed]) => `${name} ${failed}`).join(", ")]));
  }
}

function checkCell(op, name, passed) {
  const failed = total(op, name, "fail");
  if (failed) return link({ op, q: name }, make("span", "fail bad", `${failed} fail`));
  return total(op, name, "pass") ? passed() : make("span", "faint", total(op, name, "skip") ? "not checked" : "–");
}

function drawIdentity() {
  const names = present(IDENTITY_CHECKS);
  if (!names.length) return;
  // That of the output with the fewest, since a copied one has them all.
  const rounded = (op) => {
    const outputs = groupsOf(op).flatMap((group) => group.outputs).filter((output) => output.errors.elements);
    const counts = unique(outputs.map((output) => output.name)).map((name) => ["correctly_rounded", "elements"].map((field) =>
      sum(outputs.filter((output) => output.name === name), (output) => output.errors[field])));
    return counts.sort((a, b) => a[0] / a[1] - b[0] / b[1])[0] ?? [0, 0];
  };
  show("identity", note("The share of elements with the same bits: as the correctly rounded reference, and as the first run under each other condition."),
    table(["Operator", "reference", ...names.map(spaced)], ranOperators, (op) => [op, percent(...rounded(op)),
      ...names.map((name) => checkCell(op, name, () => {
        const [elements, differing] = [total(op, name, "elements"), total(op, name, "differing")];
        return make("span", differing ? "" : "pass", percent(elements - differing, elements));
      }))]));
}

function drawBounds() {
  const judged = data.groups.flatMap((group) => group.outputs.filter((output) => output.errors.elements).map((output) => ({ ...group, ...output })));
  if (!judged.length) return;
  const decider = ({ blindCalls, decidedByAccuracy }) => (!blindCalls ? "–"
    : make("span", decidedByAccuracy < blindCalls ? "skip" : "", `accuracy in ${decidedByAccuracy} of ${blindCalls} calls`));
  show("bounds", errorPlotLegend(), note("Bars are logarithmic, and show their numbers on hover. The histogram's are 0, 1, 2 to 3, 4 to 7 ULP and so on. " +
    "Magnitudes run from 2^-152 to 2^128. A result near zero can be many ULP off and still well within its bound."),
  table(["Operator", "Type", "Output", "Grade met", "Error, yardstick and bound", "Where bounds miss 1%", "Most of a bound used", "One valid value",
    "ULP histogram", "ULP by magnitude"], judged, (row) => {
    const { op, dtype, name, grade, errors } = row;
    return [link({ op, dtype }, op), dtype, name, make("span", grade === "none" ? "fail" : "", grade), errorPlot(errors, row.accuracy), decider(row),
      errors.failed ? make("span", "fail", `${errors.failed} outside`) : meter(errors.bound_share), percent(errors.single_valued, errors.elements),
      ulpHistogram(errors), ulpsByMagnitude(errors)];
  }));
}

function drawMemory() {
  const names = present(MEMORY_CHECKS);
  if (!names.length) return;
  show("memory", note("The calls that passed each check."), table(["Operator", ...names.map(spaced)], ranOperators, (op) =>
    [op, ...names.map((name) => checkCell(op, name, () => make("span", "pass", total(op, name, "pass"))))]));
}

function drawFusions() {
  if (!data.fusions.length) return;
  show("fusions", table(["Condition", "Expected", "Observed", "First differing element", "Cases"], data.fusions, (row) => [
    caseLink(row.id, row.condition || row.id), row.expected, make("span", row.status, row.observed),
    row.first ? make("span", "id", `${place(row.first.tensor, row.first.index)}: ${row.first.first} against ${row.first.second}`) : "–", row.cases]));
}

function drawCoverage() {
  const tags = new Map();
  for (const item of cases) {
    if (item.status !== "skip") for (const tag of item.tags.split(" ").filter(Boolean)) tags.set(tag, (tags.get(tag) ?? 0) + 1);
  }
  const part = (title, headings, rows, cellsOf) => (rows.length ? [make("h3", "", title), table(headings, rows, cellsOf, 50)] : []);
  const gaps = [
    ...part("Skipped cases", ["Reason", "Cases"], Object.entries(data.skipped)),
    ...part("Outside the implementation's domain", ["Operator", "Reason", "Cases"],
      Object.entries(data.outsideDomain).flatMap(([op, reasons]) => Object.entries(reasons).map((pair) => [op, ...pair]))),
    ...part("Not checked", ["Check", "Reason", "Calls"], data.notChecked),
    ...part("Kernels that no case launched", [`Of the plugin's ${data.run.kernels?.length}`], data.unlaunched, (name) => [make("span", "id", name)]),
    ...part("Lines that no case reached, in the kernels that were launched", ["File", "Lines", "Count", "Of"], data.unreached,
      ([file, ...rest]) => [make("span", "id", file), ...rest]),
    ...part("Launches not seen", ["Reason"], data.run.kernels_unseen ? [[data.run.kernels_unseen]] : []),
    ...part("Weak cases", ["Case", "Why its pass says little"], data.weak, ([id, why]) => [caseLink(id), why]),
    ...part("Stale known failures", ["Matches no case"], (data.run.stale_entries ?? []).map((entry) => [entry]))];
  const untested = (data.run.operators ?? []).filter((op) => !ranOperators.includes(op));
  show("coverage", tags.size > 0 && make("p", "", "Cases that ran, by tag: ", [...tags].flatMap(([tag, count]) => [link({ q: tag }, `${tag} ${count}`), "  "])),
    !data.strength.length && untested.length > 0 && make("p", "", `In the implementation, but not in this run: ${untested.join(", ")}`),
    data.run.hardware !== "gpu" && make("p", "skip", "No GPU ran, so nothing here shows a GPU's own math functions or memory model."),
    gaps.length ? gaps : make("p", "", "No case was skipped, and no check was left out."));
}

for (const draw of [drawVerdict, drawCauses, drawChanges, drawDomains, drawOperators, drawStrength, drawIdentity, drawBounds, drawMemory, drawFusions, drawCoverage]) draw();
for (const section of document.querySelectorAll("section:not([hidden])")) {
  section.prepend(make("h2", "", section.dataset.title));
  byId("contents").append(Object.assign(make("a", "", section.dataset.title), { href: `#${section.id}` }));
}
startCases();
