"use strict";
const { charts, series, runs, floods } = JSON.parse(document.getElementById("data").textContent);
const choices = { gauge: document.getElementById("gauge"), lead: document.getElementById("lead") };
const boxes = [...document.querySelectorAll(".chart")];
const hydrograph = document.getElementById("hydrograph");
const DAY_MS = 86400000;

const chosen = (name) => Number(choices[name].value);
const isChosen = (only) => Object.keys(choices).every((name) => !(name in only) || Number(only[name]) === chosen(name));
const timeOf = (row) => series.firstMs + row * series.stepMs;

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

// One closed shape for each unbroken stretch, since plotly would fill across a gap.
function between(x, low, high) {
  const shape = { x: [], y: [], fill: "toself", hoverinfo: "skip", mode: "lines" };
  for (let row = 0, first = 0; row <= x.length; row++) {
    if (Number.isFinite(high[row])) continue;
    for (let at = first; at < row; at++) shape.x.push(x[at]), shape.y.push(high[at]);
    for (let at = row - 1; at >= first; at--) shape.x.push(x[at]), shape.y.push(low[at]);
    if (row > first) shape.x.push(null), shape.y.push(null);
    first = row + 1;
  }
  return shape;
}

async function hydrographChart() {
  const gauge = chosen("gauge"), lead = chosen("lead"), own = series.leads[lead];
  const read = (lists) => Promise.all(lists.map((list) => unpack(list[gauge])));
  const [[rain, observed, latest], forecasts, band] = await Promise.all(
    [[series.rain, series.observed, series.persistence], own.forecasts, own.band].map(read),
  );
  const x = rain.map((_, row) => timeOf(row)), daily = series.stepMs === DAY_MS;
  const line = (name, y, style, more) => ({ name, x, y, mode: "lines", line: style, yhoverformat: ".3~r", ...more });
  const persistence = latest.map((_, row) => latest[row - lead + 1] ?? NaN);
  // A sub-daily stamp ends its step.
  const rainLine = { color: "#4a7fa5", width: 1, shape: daily ? "hvh" : "vh" };
  const onTop = { yaxis: "y2", showlegend: false };
  const traces = [
    { ...between(x, rain.map(() => 0), rain), line: { ...rainLine, width: 0 }, fillcolor: "#8db4d1", ...onTop },
    line("Rain", rain, rainLine, onTop),
    ...(band.length ? [{ ...between(x, ...band), name: "5–95% band", line: { width: 0 }, fillcolor: "#0072b240" }] : []),
    line("Persistence", persistence, { color: "#999", width: 1.2, dash: "dot" }, { visible: "legendonly" }),
    line("Observed", observed, { color: "#111", width: 1.5 }),
    ...runs.map((run, number) => line(run.name, forecasts[number], { color: run.colour, width: 1.5 })),
  ];
  if (floods[gauge] !== null) {
    const level = { x: [x[0], x.at(-1)], hoverinfo: "skip" };
    traces.push(line("Flood threshold", [floods[gauge], floods[gauge]], { color: "#b2182b", width: 1, dash: "dash" }, level));
  }
  const layout = {
    xaxis: { type: "date", title: { text: daily ? "" : "UTC" }, range: hydrograph.layout?.xaxis.range ?? [x[0], x.at(-1)] },
    yaxis: { title: { text: "Discharge (m³/s)" }, domain: [0, 0.76], rangemode: "tozero", fixedrange: true },
    yaxis2: { title: { text: "Rain (mm)" }, domain: [0.8, 1], fixedrange: true },
    hovermode: "x unified",
    hoversubplots: "axis",
    legend: { uirevision: "kept" },
  };
  Object.assign(layout.yaxis, { range: heightOf(traces, "y", layout.xaxis.range) });
  Object.assign(layout.yaxis2, { range: heightOf(traces, "y2", layout.xaxis.range).reverse() });
  return { traces, layout };
}

// From zero to the highest value within a range of times, so that a zoom on low flows shows them.
function heightOf(traces, axis, range) {
  const [first, last] = range.map((end) => (typeof end === "number" ? end : Date.parse(`${end.replace(" ", "T")}${end.length > 10 ? "Z" : ""}`)));
  let top = 0;
  for (const trace of traces.filter((trace) => (trace.yaxis ?? "y") === axis)) {
    trace.y.forEach((value, row) => {
      if (value > top && trace.x[row] >= first && trace.x[row] <= last) top = value;
    });
  }
  return [0, 1.05 * top || 1];
}

function zoom(range = [timeOf(0), hydrograph.data[1].x.at(-1)]) {
  const [flow, rain] = ["y", "y2"].map((axis) => heightOf(hydrograph.data, axis, range));
  return Plotly.relayout(hydrograph, { "xaxis.range": range, "yaxis.range": flow, "yaxis2.range": rain.reverse() });
}

async function draw(box) {
  const choice = `${chosen("gauge")} ${chosen("lead")}`;
  if (box.dataset.drawn === choice) return;
  const { traces, layout } = box === hydrograph ? await hydrographChart() : structuredClone(charts[boxes.indexOf(box)]);
  if (choice !== `${chosen("gauge")} ${chosen("lead")}`) return; // the reader chose again meanwhile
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
  box.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata !== undefined) (choices.gauge.value = customdata), refresh();
  });
  box.on("plotly_relayout", (change) => {
    if (box === hydrograph && !change["xaxis.range"]) zoom(change["xaxis.autorange"] ? undefined : box.layout.xaxis.range);
  });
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
  // Unpacking is asynchronous, so the hydrograph could not wait for a printer.
  setTimeout(() => draw(hydrograph), 200);
}

Object.values(choices).forEach((select) => select.addEventListener("change", refresh));
document.querySelectorAll("tr[data-zoom]").forEach((row) =>
  row.addEventListener("click", async () => {
    const peak = timeOf(Number(row.dataset.zoom)), reach = Math.max(4 * DAY_MS, 15 * series.stepMs);
    await draw(hydrograph);
    zoom([peak - reach, peak + 1.5 * reach]);
    hydrograph.scrollIntoView({ block: "nearest" });
  }),
);
addEventListener("beforeprint", () => boxes.forEach(draw));
boxes.forEach((box) => watcher.observe(box));
refresh();
