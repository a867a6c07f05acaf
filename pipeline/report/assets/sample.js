// The map, the scatter plot and the table of many gauges. report/sample.py makes the data.
// An entry is a position in the lists of `sample`.
const entries = sample.gauges.map((_, entry) => entry);
const gaugeTable = document.getElementById("gauge-table");
const MOST_TABLE_ROWS = 1000;
const MOST_BINS = 8, LEAST_PER_BIN = 5;

const asText = (words) => words.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;"); // plotly reads tags
const scoresOf = (name) => sample.scores[name]?.[chosen("lead")];
const twoDigits = (value) => (value === null ? "" : value.toFixed(2).replace(/^-(0\.00)$/, "$1"));

function median(values) {
  const ordered = [...values].sort((one, other) => one - other), middle = (ordered.length - 1) / 2;
  return (ordered[Math.floor(middle)] + ordered[Math.ceil(middle)]) / 2;
}

// A mark for each of the entries `shown`, and a ring around the chosen gauge.
function marks(shown, x, y) {
  const scores = scoresOf(choices.score.value);
  const hint = (entry) => `${sample.labels[entry]}${sample.groups ? ` (${sample.groups[entry]})` : ""}: ${twoDigits(scores[entry]) || "no score"}`;
  return {
    x: shown.map((entry) => x[entry]),
    y: shown.map((entry) => y[entry]),
    customdata: shown.map((entry) => sample.gauges[entry]),
    hovertext: shown.map((entry) => asText(hint(entry))),
    hoverinfo: "text",
    mode: "markers",
    showlegend: false,
  };
}

function ring(x, y) {
  const entry = sample.gauges.indexOf(chosen("gauge"));
  const marker = { symbol: "circle-open", size: 20, color: "#111", line: { width: 2 } };
  return { x: [x[entry]], y: [y[entry]], mode: "markers", marker, name: "Chosen gauge", hoverinfo: "skip" };
}

drawers["score-map"] = ({ traces: backdrop, layout }) => {
  const scores = scoresOf(choices.score.value), [x, y] = sample.places;
  // The worst are drawn last, so that no neighbour hides them.
  const scored = entries.filter((entry) => scores[entry] !== null).sort((one, other) => scores[other] - scores[one]);
  const traces = [
    ...backdrop,
    { ...marks(entries.filter((entry) => scores[entry] === null), x, y), marker: { symbol: "x-thin", line: { color: "#555", width: 1.2 } } },
    { ...marks(scored, x, y), marker: { ...sample.marker, color: scored.map((entry) => scores[entry]) } },
    ring(x, y),
  ];
  return { traces, layout: { ...layout, showlegend: true, uirevision: "kept" } };
};

drawers.distributions = ({ traces, layout }) => {
  layout.xaxis.title.text = chosenText("score");
  return { traces, layout: { ...layout, legend: { uirevision: "kept" } } };
};

drawers["against-attribute"] = ({ traces: [dots, middle], layout }) => {
  const { values: x, isLog } = sample.attributes[chosen("attribute")];
  const y = scoresOf(choices.score.value).map((score) => (score === null ? null : Math.max(score, sample.lowest)));
  const known = entries.filter((entry) => x[entry] !== null && y[entry] !== null).sort((one, other) => x[one] - x[other]);
  // Bins hold equally many gauges, except that those with the same value stay together.
  const count = Math.min(MOST_BINS, Math.floor(known.length / LEAST_PER_BIN)), bins = [];
  known.forEach((entry, rank) => {
    if (rank >= (bins.length * known.length) / count && x[entry] !== x[known[rank - 1]]) bins.push([]);
    bins.at(-1)?.push(entry);
  });
  const medians = (values) => bins.map((bin) => median(bin.map((entry) => values[entry])));
  layout.xaxis = { title: { text: asText(chosenText("attribute")) }, zeroline: false, ...(isLog ? { type: "log", dtick: 1 } : { type: "linear" }) };
  layout.yaxis = { title: { text: chosenText("score") } };
  return { traces: [{ ...marks(known, x, y), ...dots }, { ...middle, x: medians(x), y: medians(y), hoverinfo: "skip" }, ring(x, y)], layout };
};

// The table's columns, in the order of its headings: the values to sort by, and an entry's cell.
function gaugeColumns() {
  const words = (values) => ({ values, cell: (entry) => values[entry] });
  const score = (name) => {
    const values = scoresOf(name), held = scoresOf(`persistence_${name}`) ?? [];
    return { values, cell: (entry) => twoDigits(values[entry]) + (held[entry] == null ? "" : ` (${twoDigits(held[entry])})`) };
  };
  const area = { values: sample.areas, cell: (entry) => sample.areaTexts[entry] };
  return [words(sample.labels), ...(sample.groups ? [words(sample.groups)] : []), area, ...[...choices.score.options].map(({ value }) => score(value))];
}

const sorting = { column: null, sign: 1 };

function fillGaugeTable() {
  const columns = gaugeColumns(), shown = entries.filter((entry) => found?.has(sample.gauges[entry]) ?? true);
  if (sorting.column !== null) {
    const { values } = columns[sorting.column];
    const order = (one, other) => (typeof one === "string" ? one.localeCompare(other) : one - other);
    // Empty cells come last either way.
    shown.sort((one, other) => (values[one] === null) - (values[other] === null) || sorting.sign * order(values[one], values[other]));
  }
  const tableRows = shown.slice(0, MOST_TABLE_ROWS).map((entry) => tableRow(columns.map(({ cell }) => cell(entry)), { gauge: sample.gauges[entry] }));
  tableRows.find((row) => row.dataset.gauge === choices.gauge.value)?.setAttribute("aria-current", "true");
  gaugeTable.tBodies[0].replaceChildren(...tableRows);
  const more = shown.length - tableRows.length;
  gaugeTable.createCaption().textContent = more ? `${more} more gauges: search or sort to see them.` : "";
}

whenChosen.push(fillGaugeTable);
gaugeTable.addEventListener("click", ({ target }) => {
  const heading = target.closest("th"), gauge = target.closest("tr")?.dataset.gauge;
  if (heading) {
    sorting.sign = sorting.column === heading.cellIndex ? -sorting.sign : 1;
    sorting.column = heading.cellIndex;
    gaugeTable.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
    fillGaugeTable();
  } else if (gauge) {
    chooseGauge(gauge);
    if (series) showChosenGauge();
  }
});
