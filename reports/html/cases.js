
const PAGE_SIZE = 15;
const newFailures = new Set(data.diff?.changes.filter(([kind]) => kind === 0).map(([, id]) => id));
const cases = data.cases.map(([id, ...numbers], position) => {
  const [op, dtype, status, grade, tags, failures] = numbers.map((number) => data.words[number]);
  return { id, op, dtype, status, grade, tags, failures, position };
});
const openChunks = new Map();

async function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function withDetails({ position }, use) {
  if (position < data.plain.length) return use(data.plain[position]);
  const chunk = Math.floor(position / data.chunkCases);
  if (!openChunks.has(chunk)) openChunks.set(chunk, inflate(data.chunks[chunk]));
  return openChunks.get(chunk).then((results) => use(results[position % data.chunkCases]));
}

function failureMap(tensor, { map, shape }) {
  const most = Math.max(...map.counts);
  const grid = make("div", "map", map.counts.map((count) => {
    const cell = make("i");
    cell.style.setProperty("--share", `${count && 35 + (65 * count) / most}%`);
    return cell;
  }));
  grid.style.gridTemplateColumns = `repeat(${map.columns}, 9px)`;
  const width = shape.at(-1) ?? 1;
  const height = shape.reduce((product, extent) => product * extent, 1) / width;
  const touched = map.counts.filter(Boolean).length;
  return make("figure", "", described(grid, `failures in ${touched} of ${map.counts.length} parts of ${tensor}`),
    make("figcaption", "", `Where ${place(tensor, shape)} fails: ${height} ${height === 1 ? "row" : "rows"} down, ${width} across`));
}

function worstElements(tensor, errors) {
  const { worst } = errors;
  const rows = table(["Element", "Allowed", "Expected bits", "Actual", "Actual bits", "Distance"], [worst, ...(errors.next_worst ?? [])],
    (element) => [place(tensor, element.index), element.low === element.high ? element.low : `${element.low} to ${element.high}`,
      element.expected_bits, element.actual, element.actual_bits, "ulps" in element ? `${element.ulps} ULP away` : "–"]);
  rows.classList.add("id");
  const inputs = worst.inputs?.map((input) => `${place(input.tensor, input.index)} = ${input.value}`).join(";  ");
  return [rows, worst.field && note(`The first is ${worst.field}.`),
    inputs && make("p", "id", `Inputs of the first: ${inputs}`)];
}

function evidence({ node, tensor, errors, identity, accuracy }, checks) {
  const values = checks.find((check) => check.name === "values" && check.node === node && check.tensor === tensor);
  const first = identity?.difference;
  return [
    errors?.map && failureMap(tensor, errors),
    errors?.worst && worstElements(tensor, errors),
    accuracy && values?.errors && make("p", "", errorPlot(values.errors, accuracy)),
    errors && make("p", "faint", ulpHistogram(errors), ` at most ${errors.max_ulps} ULP; passing elements use `,
      `${percent(errors.bound_share, 1)} of their bound; ${percent(errors.single_valued, errors.elements)} have one valid value; `,
      `${errors.unconstrained} unconstrained`),
    first && make("p", "id", `${place(first.tensor, first.index)} is ${first.first} (${first.first_bits}) against ${first.second} (${first.second_bits})`),
  ].flat();
}

function command(text) {
  const shown = make("pre", "", text);
  const button = make("button", "", "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(shown);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
  return make("div", "command", shown, button);
}

function caseBody(result) {
  const title = (check) => make("code", "", check.name, check.node && ` at ${check.node}`, "step" in check && ` in step ${check.step}`);
  const others = result.checks.filter((check) => check.status !== "fail");
  const failed = others.length < result.checks.length;
  const rest = table(["Status", "Check", "Evidence"], others, (check) => [
    make("span", check.status, check.status === "skip" ? "not checked" : check.status), title(check), [check.message, ...evidence(check, result.checks)]]);
  const texts = [result.description, result.message, result.weak && `Weak: ${result.weak}`, result.shrunk && `Shrunk to ${result.shrunk}`,
    result.precision && `Its values meet the ${result.precision} grade.`];
  return make("div", "", texts.filter(Boolean).map((text) => make("p", "", text)),
    result.checks.filter((check) => check.status === "fail").map((check) =>
      make("div", "failure", make("p", "", make("b", "fail", title(check)), " ", check.message), evidence(check, result.checks))),
    result.reproduce && command(result.reproduce), result.log && make("pre", "", result.log),
    others.length > 0 && (failed ? make("details", "", make("summary", "", `${others.length} other checks`), rest) : rest),
    make("p", "", link({ case: result.id }, "Link to this case")));
}

function caseRow(item, open) {
  const age = data.diff && item.status === "fail" && (newFailures.has(item.id) ? " · new" : " · as before");
  const row = make("details", "", make("summary", "", make("b", item.status, item.status), make("span", "id", item.id), " ",
    make("span", item.failures ? "fail" : "faint", item.failures || item.grade, age)));
  const fill = () => withDetails(item, (result) => row.children.length === 1 && row.append(caseBody(result)));
  row.addEventListener("toggle", fill);
  row.open = open;
  if (open) fill();
  return row;
}

let matching = [];

function showMore() {
  const list = byId("list");
  const first = list.children.length;
  const opens = (item) => matching.length === 1 || (item === matching[0] && item.status === "fail");
  list.append(...matching.slice(first, first + Math.max(PAGE_SIZE, Math.min(4 * first, 1000))).map((item) => caseRow(item, opens(item))));
  byId("more").hidden = list.children.length === matching.length;
}

const fields = [...byId("filters").elements].filter((field) => field.name);

function showCases(wanted) {
  const words = (wanted.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const exact = [["id", "case"], ["status", "status"], ["op", "op"], ["dtype", "dtype"]]
    .map(([key, name]) => [key, wanted.get(name)]).filter(([, value]) => value);
  const has = (item, word) => (item.text ??= `${item.id} ${item.tags} ${item.failures}`.toLowerCase()).includes(word);
  matching = cases.filter((item) => exact.every(([key, value]) => item[key] === value) && words.every((word) => has(item, word)));
  byId("shown").replaceChildren(`${matching.length} of ${cases.length} `, matching.length < cases.length ? link({ q: "" }, "show all") : "");
  byId("list").replaceChildren();
  showMore();
}

// The address holds the filters, so any view of the list can be linked to. A section's anchor leaves them alone.
function followAddress() {
  if (!location.hash.includes("=")) return;
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = wanted.get(field.name) ?? "";
  showCases(wanted);
  byId("cases").scrollIntoView();
  byId("list").querySelector("summary")?.focus({ preventScroll: true });
}

function startCases() {
  for (const field of fields.slice(1)) {
    for (const value of unique(cases.map((item) => item[field.name])).filter(Boolean).sort()) {
      field.append(Object.assign(make("option", "", value), { value }));
    }
  }
  byId("filters").addEventListener("input", () => {
    const wanted = new URLSearchParams(fields.filter((field) => field.value).map((field) => [field.name, field.value]));
    history.replaceState(null, "", `#${wanted}`);
    showCases(wanted);
  });
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("more").addEventListener("click", showMore);
  addEventListener("hashchange", followAddress);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === fields[0]) return;
    event.preventDefault();
    fields[0].focus();
  });
  showCases(new URLSearchParams());
  followAddress();
}
