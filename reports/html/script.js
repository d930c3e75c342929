"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const PAGE_SIZE = 200;
const GRADES = ["strict", "standard", "storage", "none"];

// Strings become text nodes, so nothing in a report is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

const cells = (tag, values) => values.map((value) => make(tag, "", value));
const table = (headings, rows) =>
  make("table", "", make("tr", "", ...cells("th", headings)), ...rows.map((row) => make("tr", "", ...cells("td", row))));
const facts = (pairs) =>
  make("table", "", ...pairs.filter(([, value]) => value).map(([name, value]) =>
    make("tr", "", make("th", "", name), make("td", "id", value))));
const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");
const place = (tensor, index) => `${tensor}[${index.join(", ")}]`;
const failedChecks = (item) => item.checks.filter((check) => check.status === "fail");

function drawVerdict() {
  const { run, summary } = report;
  const failed = summary.fail + summary.xpass > 0;
  const ran = summary.skip < report.cases.length;
  const [word, tone] = !run.complete ? ["Incomplete", "skip"] : failed ? ["Fail", "fail"] : ran ? ["Pass", "pass"] : ["Nothing ran", "skip"];
  const counts = Object.entries(summary).filter(([, count]) => count).map(([status, count]) => `${count} ${status}`);
  const versions = Object.entries(run.versions).map((pair) => pair.join(" "));
  document.title = `${word}: ${run.impl} on ${run.device}`;
  byId("verdict").append(
    make("h1", tone, `${word}: ${counts.join(", ")}`),
    make("p", "", make("b", "", run.impl), " on ",
      run.backend === "emulator" ? make("span", "emulated", "the EMULATOR, not on a GPU") : make("b", "", run.device)),
    make("p", "faint", [`precision ${run.precision}`, `seed ${run.seed}`, run.started, `${run.seconds.toFixed(1)} s`, ...versions].join(" · ")));
}

function drawOperators() {
  const groups = new Map();
  for (const item of report.cases) {
    const key = `${item.op} ${item.dtype}`;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  const rows = [...groups.keys()].sort().map((key) => {
    const items = groups.get(key);
    const count = (status) => items.filter((item) => item.status === status).length;
    const share = (name, evidence, field) => {
      const found = items.flatMap((item) => item.checks).filter((check) => check.name === name && check[evidence]);
      const total = (of) => found.reduce((sum, check) => sum + check[evidence][of], 0);
      return percent(total(field), total("elements"));
    };
    const judged = items.filter((item) => item.checks.some((check) => check.name === "values" && check.errors));
    const grade = judged.reduce((worst, item) => Math.max(worst, GRADES.indexOf(item.precision ?? "none")), -1);
    return [items[0].op, items[0].dtype,
      ...["pass", "fail", "skip"].map((status) => make("span", count(status) ? status : "faint", count(status))),
      GRADES[grade] ?? "–", share("values", "errors", "single_valued"), share("values", "errors", "correctly_rounded"),
      share("float32_chain", "identity", "differing"), share("exported_chain", "identity", "differing")];
  });
  byId("operators").append(table(["Operator", "Type", "Pass", "Fail", "Skip", "Grade met", "One valid value",
    "Correctly rounded", "Differs from float32 chain", "Differs from exported chain"], rows));
}

function drawFusions() {
  const rows = report.cases.flatMap((item) => item.checks.filter((check) => check.fusion).map((check) => {
    const first = check.identity?.difference;
    return [check.fusion.condition, check.fusion.expected, make("span", check.status, check.fusion.observed),
      first ? `${place(first.tensor, first.index)}: ${first.first} against ${first.second}` : "–", make("span", "id", item.id)];
  }));
  byId("fusions").hidden = rows.length === 0;
  byId("fusions").append(table(["Condition", "Expected", "Observed", "First differing element", "Case"], rows));
}

function evidence(check) {
  const pairs = [];
  const { errors, identity } = check;
  if (errors) {
    pairs.push(["errors", `at most ${errors.max_ulps} ULP; ${percent(errors.bound_share, 1)} of the bound used; ` +
      `${percent(errors.single_valued, errors.elements)} have one valid value; ${errors.unconstrained} unconstrained`]);
  }
  if (errors?.worst) {
    const worst = errors.worst;
    pairs.push(["worst", place(check.tensor, worst.index)], ["field", worst.field],
      ["inputs", worst.inputs?.map((input) => `${place(input.tensor, input.index)} = ${input.value}`).join(";  ")],
      ["expected", `[${worst.low}, ${worst.high}] around ${worst.expected} (${worst.expected_bits})`],
      ["actual", `${worst.actual} (${worst.actual_bits})${"ulps" in worst ? `, ${worst.ulps} ULP away` : ""}`]);
  }
  if (identity?.difference) {
    const first = identity.difference;
    pairs.push(["first", `${place(first.tensor, first.index)} is ${first.first} (${first.first_bits}) against ${first.second} (${first.second_bits})`]);
  }
  return make("div", "", check.message, pairs.length > 0 && facts(pairs));
}

function caseBody(item) {
  const checks = [...failedChecks(item), ...item.checks.filter((check) => check.status !== "fail")];
  const rows = checks.map((check) => [
    make("span", check.status, check.status === "skip" ? "not checked" : check.status),
    make("code", "", check.name, check.node && ` at ${check.node}`, "step" in check && ` in step ${check.step}`), evidence(check)]);
  return make("div", "",
    ...[item.description, item.message, item.weak && `Weak: ${item.weak}`, item.precision && `Its values meet the ${item.precision} grade.`]
      .filter(Boolean).map((text) => make("p", "", text)),
    item.reproduce && make("pre", "", item.reproduce),
    rows.length > 0 && table(["Status", "Check", "Evidence"], rows),
    item.log && make("pre", "", item.log));
}

function caseRow(item, position) {
  const failures = [...new Set(failedChecks(item).map((check) => check.name))].join(", ");
  const row = make("details", "", make("summary", "", make("b", item.status, item.status),
    make("span", "id", item.id), " ", make("span", failures ? "fail" : "faint", failures || item.precision)));
  const fill = () => row.children.length === 1 && row.append(caseBody(item));
  row.addEventListener("toggle", fill);
  row.open = position === 0 && item.status === "fail";
  if (row.open) fill();
  return row;
}

const failuresFirst = [...report.cases].sort((a, b) => (b.status === "fail") - (a.status === "fail"));
let matching = [];

function showMore() {
  const first = byId("cases").children.length;
  byId("cases").append(...matching.slice(first, first + PAGE_SIZE).map((item, i) => caseRow(item, first + i)));
  byId("more").hidden = byId("cases").children.length === matching.length;
}

function filterCases() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const status = byId("status").value;
  matching = failuresFirst.filter((item) => {
    const text = [item.id, ...(item.tags ?? []), ...failedChecks(item).map((check) => check.name)].join(" ").toLowerCase();
    return (!status || item.status === status) && words.every((word) => text.includes(word));
  });
  byId("shown").textContent = `${matching.length} of ${report.cases.length}`;
  byId("cases").replaceChildren();
  showMore();
}

drawVerdict();
drawOperators();
drawFusions();
byId("status").append(...Object.keys(report.summary).map((status) => make("option", "", status)));
byId("filters").addEventListener("input", filterCases);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
filterCases();
