"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

// A browser would hide these, or reorder the text around them.
const visible = (text) => String(text).replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
  (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);

// Strings become text nodes, so nothing in a report is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

function link(parameters, ...children) {
  const anchor = make("a", "", ...children);
  anchor.href = `#${new URLSearchParams(parameters)}`;
  return anchor;
}

const caseLink = (id, text = id) => link({ case: id }, make("span", "id", text));
const note = (text) => make("p", "faint", text);
const place = (tensor, index) => `${tensor}[${index.join(", ")}]`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const unique = (items) => [...new Set(items)];

// Neither 0% nor 100% unless it is exactly that.
function percent(part, whole) {
  if (!whole) return "–";
  const share = (100 * part) / whole;
  if (part === 0 || part === whole) return `${share}%`;
  return share < 0.05 ? "<0.1%" : share >= 99.95 && share < 100 ? ">99.9%" : `${share.toFixed(1)}%`;
}

// Long tables grow on request.
function table(headings, items, cellsOf = (item) => item, pageSize = 200) {
  const body = make("table", "", make("tr", "", headings.map((heading) => make("th", "", heading))));
  const more = make("button", "", "Show more");
  const grow = () => {
    const shown = body.children.length - 1;
    for (const item of items.slice(shown, shown + pageSize)) {
      body.append(make("tr", "", cellsOf(item).map((cell) => make("td", "", cell))));
    }
    more.hidden = body.children.length > items.length;
  };
  more.addEventListener("click", grow);
  grow();
  return make("div", "scroll", body, more);
}

function described(element, text) {
  element.title = text;
  element.setAttribute("role", "img");
  element.setAttribute("aria-label", text);
  return element;
}

// On a logarithmic scale. Each entry is a label and a count.
function bars(entries, className = "") {
  const top = Math.log1p(Math.max(...entries.map(([, count]) => count), 1));
  const chart = make("span", `bars ${className}`, entries.map(([, count]) => {
    const bar = make("i");
    bar.style.height = `${count && Math.max((100 * Math.log1p(count)) / top, 8)}%`;
    return bar;
  }));
  return described(chart, entries.filter(([, count]) => count).map(([label, count]) => `${label}: ${count}`).join("\n") || "none");
}

function ulpHistogram(errors) {
  const beyond = (errors.ulp_histogram ?? []).map((count, k) => [k ? `${2 ** k} to ${2 ** (k + 1) - 1} ULP` : "1 ULP", count]);
  return bars([["correctly rounded", errors.correctly_rounded], ...beyond]);
}

function ulpsByMagnitude(errors) {
  const largest = new Map(errors.ulps_by_magnitude);
  const exponents = Array.from({ length: 70 }, (_, group) => 4 * group - 152);
  return bars(exponents.map((exponent) => [`most ULP from 2^${exponent}`, largest.get(exponent) ?? 0]), "narrow");
}

function meter(share) {
  const filled = make("i");
  filled.style.width = `${100 * share}%`;
  return [make("span", "meter", filled), percent(share, 1)];
}

// Relative errors on one logarithmic axis, from 1e-8 to 10.
function errorPlot(errors, accuracy) {
  const width = errors.unconstrained === errors.elements ? Infinity : errors.bound_width;
  const marks = [["one-percent", 0.01], ["bound", width], ["yardstick", accuracy?.yardstick], ["error", accuracy?.error]];
  const plot = make("span", "plot", marks.filter(([, share]) => share > 0).map(([kind, share]) => {
    const mark = make("i", kind);
    mark.style.setProperty("--at", `${100 * Math.min(Math.max((Math.log10(share) + 8) / 9, 0), 1)}%`);
    return mark;
  }));
  const text = (share) => (share === Infinity ? "none" : share.toExponential(1));
  return described(plot, [width ? `bound: ${text(width)}` : "exact bounds", ...(accuracy
    ? [`yardstick: ${text(accuracy.yardstick)}`, `error: ${text(accuracy.error)}`, `ratio: ${accuracy.ratio.toPrecision(2)}`]
    : [`error: at most ${errors.max_ulps} ULP`])].join("\n"));
}

const errorPlotLegend = () => note("The plot is logarithmic, from 1e-8 to 10 of the value, with a dotted line at 1%. The band ends at the bound, " +
  "the bar is the yardstick, and the dot is the error beyond the last rounding. An output that needed no yardstick has only the band.");
