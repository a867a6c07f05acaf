"use strict";
const { charts, series, runs, floods, river } = JSON.parse(document.getElementById("data").textContent);
const choices = { gauge: document.getElementById("gauge"), lead: document.getElementById("lead") };
const boxes = [...document.querySelectorAll(".chart")];
const hydrograph = document.getElementById("hydrograph");
const DAY_MS = 86400000;

const chosen = (name) => Number(choices[name].value);
const choiceNow = () => `${chosen("gauge")} ${chosen("lead")}`;
const isChosen = (only) => Object.keys(choices).every((name) => !(name in only) || Number(only[name]) === chosen(name));
// As text, since plotly would move a number into the reader's time zone.
const stampOf = (row) => new Date(series.firstMs + row * series.stepMs).toISOString().slice(0, 16);

// The inverse of pack() in packing.py.
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const planes = [];
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  for (let part; !(part = await reader.read()).done; ) part.value.forEach((byte) => planes.push(byte));
  const count = planes.length / 2, { floor, precision, missing } = series.code;
  let code = 0;
  return Array.from({ length: count }, (_, row) => {
    code = ((code + planes[row] + (planes[count + row] << 8)) << 16) >> 16;
    return code === missing ? NaN : floor * Math.sinh(code * precision);
  });
}

// One closed shape for each unbroken stretch, since plotly would fill across a gap. With no `low`, down to zero.
function between(high, low) {
  const shape = { x: [], y: [], fill: "toself", hoverinfo: "skip", mode: "lines" };
  const add = (row, value) => (shape.x.push(stampOf(row)), shape.y.push(value));
  for (let end = 0, first = 0; end <= high.length; end++) {
    if (Number.isFinite(high[end])) continue;
    for (let row = first; row < end; row++) add(row, high[row]);
    for (let row = end - 1; row >= first; row--) if (low || row === first || row === end - 1) add(row, low?.[row] ?? 0);
    if (end > first) add(end, null);
    first = end + 1;
  }
  return shape;
}

// The hydrograph's series by axis, and the rows of them that are in view.
const view = { flows: [], rain: [], rows: [0, series.steps - 1] };

// Both heights follow the zoom, so that low flows can be seen too.
function ranges() {
  const rows = [Math.max(0, Math.floor(view.rows[0])), Math.max(0, Math.ceil(view.rows[1]) + 1)];
  const top = (values) => 1.05 * values.slice(...rows).reduce((most, value) => (value > most ? value : most), 0);
  return [view.rows.map(stampOf), [0, Math.max(...view.flows.map(top)) || 1], [top(view.rain) || 1, 0]];
}

function zoom(rows) {
  view.rows = rows;
  const [times, flows, rain] = ranges();
  Plotly.relayout(hydrograph, { "xaxis.range": times, "yaxis.range": flows, "yaxis2.range": rain });
}

function followZoom(change) {
  const rowOf = (stamp) => (hydrograph._fullLayout.xaxis.r2l(stamp) - series.firstMs) / series.stepMs;
  if (change["xaxis.autorange"]) zoom([0, series.steps - 1]);
  else if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) zoom(hydrograph.layout.xaxis.range.map(rowOf));
}

function unpackChosen() {
  const gauge = chosen("gauge"), { forecasts, band } = series.leads[chosen("lead")];
  const read = (lists) => Promise.all(lists.map((list) => unpack(list[gauge])));
  return Promise.all([[series.rain, series.observed, series.persistence], forecasts, band].map(read));
}

function hydrographChart([[rain, observed, latest], forecasts, band]) {
  const lead = chosen("lead"), flood = floods[chosen("gauge")], daily = series.stepMs === DAY_MS;
  const steps = { x0: stampOf(0), dx: series.stepMs, mode: "lines", yhoverformat: ".3~r" };
  const line = (name, y, style, more) => ({ ...steps, name, y, line: style, ...more });
  const persistence = latest.map((_, row) => latest[row - lead + 1] ?? NaN);
  // A sub-daily stamp ends its step.
  const rainLine = { color: "#4a7fa5", width: 1, shape: daily ? "hvh" : "vh" };
  const onTop = { yaxis: "y2", showlegend: false };
  const traces = [
    { ...between(rain), line: { ...rainLine, width: 0 }, fillcolor: "#8db4d1", ...onTop },
    line("Rain", rain, rainLine, onTop),
    ...(band.length ? [{ ...between(band[1], band[0]), name: "5–95% band", line: { width: 0 }, fillcolor: "#0072b240" }] : []),
    line("Persistence", persistence, { color: "#999", width: 1.2, dash: "dot" }, { visible: "legendonly" }),
    line("Observed", observed, { color: "#111", width: 1.5 }),
    ...runs.map((run, number) => line(run.name, forecasts[number], { color: run.colour, width: 1.5 })),
  ];
  if (flood !== null) {
    const level = { dx: series.steps * series.stepMs, hoverinfo: "skip" };
    traces.push(line("Flood threshold", [flood, flood], { color: "#b2182b", width: 1, dash: "dash" }, level));
  }
  Object.assign(view, { rain, flows: [observed, ...forecasts, ...band] });
  const [times, flowRange, rainRange] = ranges();
  const layout = {
    xaxis: { type: "date", title: { text: daily ? "" : "UTC" }, range: times },
    yaxis: { title: { text: "Discharge (m³/s)" }, domain: [0, 0.76], range: flowRange, fixedrange: true },
    yaxis2: { title: { text: "Rain (mm)" }, domain: [0.8, 1], range: rainRange, fixedrange: true },
    hovermode: "x unified",
    hoversubplots: "axis",
    legend: { uirevision: "kept" },
  };
  return { traces, layout };
}

// By a box's id: from its stored chart to the one to draw.
const drawers = { hydrograph: async () => hydrographChart(await unpackChosen()) };

async function draw(box) {
  const choice = choiceNow();
  if (choice === box.dataset.drawn) return;
  const turn = (box.latestTurn = Symbol()), stored = structuredClone(charts[boxes.indexOf(box)]);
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
  if (box === hydrograph) config.doubleClick = "autosize";
  Plotly.react(box, traces.filter((trace) => isChosen(trace.only ?? {})), { ...layout, template }, config);
  box.dataset.drawn = choice;
  if (!isNew) return;
  box.on("plotly_click", ({ points: [point] }) => {
    if (point.customdata !== undefined) (choices.gauge.value = point.customdata), refresh();
    box.dispatchEvent(new CustomEvent("picked", { detail: point }));
  });
  if (box === hydrograph) box.on("plotly_relayout", followZoom);
}

// Charts are drawn as they come into view, so that a large report opens at once.
const inView = new Set();
const watcher = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => (isIntersecting ? (inView.add(target), draw(target)) : inView.delete(target))),
  { rootMargin: "100px" },
);

function refresh() {
  document.querySelectorAll("[data-name]").forEach((span) => (span.textContent = choices[span.dataset.name].selectedOptions[0].text));
  document.querySelectorAll("tbody tr").forEach((row) => (row.hidden = !isChosen(row.dataset)));
  inView.forEach(draw);
  // Unpacking is asynchronous, so it cannot be left until the page is printed.
  setTimeout(() => draw(hydrograph), 200);
}

Object.values(choices).forEach((select) => select.addEventListener("change", refresh));
document.querySelectorAll("tr[data-zoom]").forEach((row) =>
  row.addEventListener("click", async () => {
    const peak = Number(row.dataset.zoom), reach = Math.max((4 * DAY_MS) / series.stepMs, 15);
    await draw(hydrograph);
    zoom([peak - reach, peak + 1.5 * reach]);
    hydrograph.scrollIntoView({ block: "nearest" });
  }),
);
addEventListener("beforeprint", () => boxes.forEach(draw));
boxes.forEach((box) => watcher.observe(box));
refresh();
