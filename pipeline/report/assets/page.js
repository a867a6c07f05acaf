"use strict";
// The reader's choices, and the charts and tables that follow them. report/page.py makes the data.
const { charts, rows, byGauge, series, river, sample } = JSON.parse(document.getElementById("data").textContent);
const choices = Object.fromEntries([...document.querySelectorAll("select")].map((select) => [select.id, select]));
const boxes = [...document.querySelectorAll(".chart")];

// The other scripts add to these.
const drawers = {}; // by a box's id: from its stored chart to the one to draw
const whenNew = {}; // by a box's id: what to do once it is first drawn
const whenChosen = []; // what to do after any choice

const chosen = (name) => Number(choices[name].value);
const chosenText = (name) => choices[name].selectedOptions[0].text;
const choiceNow = () => Object.values(choices).map((select) => select.value).join(" ");
const isChosen = (only) => Object.entries(choices).every(([name, select]) => !(name in only) || String(only[name]) === select.value);
// The chosen gauge's own "traces" of a chart or "rows" of a table.
const ownOf = (kind, number) => byGauge[chosen("gauge")]?.[kind][number] ?? [];

function chooseGauge(gauge) {
  if (!choices.gauge.querySelector(`[value="${gauge}"]`)) return; // of very many, not all are listed
  choices.gauge.value = gauge;
  refresh();
}

async function draw(box) {
  const choice = choiceNow(), number = boxes.indexOf(box);
  if (choice === box.dataset.drawn) return;
  const turn = (box.latestTurn = Symbol());
  const stored = structuredClone({ ...charts[number], traces: [...charts[number].traces, ...ownOf("traces", number)] });
  const { traces, layout } = box.id in drawers ? await drawers[box.id](stored) : stored;
  if (turn !== box.latestTurn || choice !== choiceNow()) return; // asked for again, or chosen again, meanwhile
  const axis = { automargin: true, gridcolor: "#e8ebee", zerolinecolor: "#8a949e", title: { standoff: 8 } };
  const template = {
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: "#1d2630" },
      margin: { l: 50, r: 10, t: 10, b: 40 },
      legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
      hoverlabel: { namelength: -1 },
      xaxis: axis,
      yaxis: axis,
    },
  };
  const isNew = !box.layout;
  const config = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage"]] };
  if (box.id === "hydrograph") config.doubleClick = "autosize";
  Plotly.react(box, traces.filter((trace) => isChosen(trace.only ?? {})), { ...layout, template }, config);
  box.dataset.drawn = choice;
  if (!isNew) return;
  box.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata !== undefined) chooseGauge(point.customdata);
    box.dispatchEvent(new CustomEvent("picked", { detail: point }));
  });
  whenNew[box.id]?.();
}

// Charts are drawn as they come into view, so that a large report opens at once.
const inView = new Set();
const watcher = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => (isIntersecting ? (inView.add(target), draw(target)) : inView.delete(target))),
  { rootMargin: "100px" },
);

// Cells are set as text, so that no name is read as HTML.
function tableRow(cells, dataset = {}) {
  const row = document.createElement("tr");
  Object.assign(row.dataset, dataset);
  cells.forEach((cell) => row.insertCell().append(cell));
  return row;
}

function chosenRows(number) {
  return [...rows[number], ...ownOf("rows", number)].filter(isChosen).map(({ cells: [first, ...others], link, zoom }) => {
    const head = link ? Object.assign(document.createElement("a"), { href: link, textContent: first }) : first;
    return tableRow([head, ...others], zoom === undefined ? {} : { zoom });
  });
}

function refresh() {
  document.querySelectorAll("[data-name]").forEach((span) => (span.textContent = chosenText(span.dataset.name)));
  document.querySelectorAll("tbody.chosen").forEach((body, number) => body.replaceChildren(...chosenRows(number)));
  inView.forEach(draw);
  whenChosen.forEach((action) => action());
}

Object.values(choices).forEach((select) => select.addEventListener("change", refresh));
addEventListener("beforeprint", () => boxes.forEach(draw));
boxes.forEach((box) => watcher.observe(box));
