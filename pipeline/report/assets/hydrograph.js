// The chosen gauge's hydrograph. report/packing.py makes the data.
const hydrograph = document.getElementById("hydrograph");
const DAY_MS = 86400000;
// As text, since plotly would move a number into the reader's time zone.
const stampOf = (row) => new Date(series.firstMs + row * series.stepMs).toISOString().slice(0, 16);

// The inverse of pack() in packing.py.
async function unpack(text, precision) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const planes = [];
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  for (let part; !(part = await reader.read()).done; ) part.value.forEach((byte) => planes.push(byte));
  const count = planes.length / 2, { floor, missing } = series.code;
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

const WHOLE = [series.firstRow, series.steps - 1];
// The hydrograph's series by axis, and the rows of them that are in view.
const view = { flows: [], rain: [], rows: WHOLE };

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
  if (change["xaxis.autorange"]) zoom(WHOLE);
  else if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) zoom(hydrograph.layout.xaxis.range.map(rowOf));
}

// A gauge's series, from row 0. It is empty if the page does not hold it.
async function unpackSeries(text) {
  return text ? Array(series.firstRow).fill(NaN).concat(await unpack(text, series.code.precision)) : [];
}

function unpackChosen() {
  const own = byGauge[chosen("gauge")]?.series, lead = chosen("lead");
  const lists = [[own?.rain, own?.observed, own?.persistence], own?.forecasts[lead] ?? [], own?.band[lead] ?? []];
  return Promise.all(lists.map((texts) => Promise.all(texts.map(unpackSeries))));
}

function hydrographChart([[rain, observed, fromStepBefore], forecasts, band], thresholds) {
  const lead = chosen("lead"), daily = series.stepMs === DAY_MS;
  const latest = fromStepBefore.map((difference, row) => difference + (observed[row - 1] || 0));
  const steps = { x0: stampOf(0), dx: series.stepMs, mode: "lines", yhoverformat: ".3~r" };
  const line = (name, y, style, more) => ({ ...steps, name, y, line: style, ...more });
  const persistence = latest.map((_, row) => latest[row - lead + 1] ?? NaN);
  // A sub-daily stamp ends its step.
  const rainLine = { color: "#4a7fa5", width: 1, shape: daily ? "hvh" : "vh" };
  const level = { dx: series.steps * series.stepMs, hoverinfo: "skip" };
  const onTop = { yaxis: "y2", showlegend: false };
  const traces = [
    { ...between(rain), line: { ...rainLine, width: 0 }, fillcolor: "#8db4d1", ...onTop },
    line("Rain", rain, rainLine, onTop),
    ...(band.length ? [{ ...between(band[1], band[0]), name: "5–95% band", line: { width: 0 }, fillcolor: "#0072b240" }] : []),
    line("Persistence", persistence, { color: "#999", width: 1.2, dash: "dot" }, { visible: "legendonly" }),
    line("Observed", observed, { color: "#111", width: 1.5 }),
    ...forecasts.map((flow, run) => line(series.runs[run].name, flow, { color: series.runs[run].colour, width: 1.5 })),
    ...thresholds.map(({ name, y }) => line(name, y, { color: "#b2182b", width: 1, dash: "dash" }, level)),
  ];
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
  if (!forecasts.length) {
    const text = "This page had no room for this forecast. It is in forecasts.nc.";
    layout.annotations = [{ text, xref: "paper", yref: "paper", x: 0.5, y: 0.7, showarrow: false, bgcolor: "#f7f5ee" }];
  }
  return { traces, layout };
}

drawers.hydrograph = async ({ traces: thresholds }) => hydrographChart(await unpackChosen(), thresholds);
whenNew.hydrograph = () => hydrograph.on("plotly_relayout", followZoom);
// Unpacking is asynchronous, so it cannot be left until the page is printed.
whenChosen.push(() => setTimeout(() => draw(hydrograph), 200));

addEventListener("click", async ({ target }) => {
  const peak = Number(target.closest("tr")?.dataset.zoom), reach = Math.max((4 * DAY_MS) / series.stepMs, 15);
  if (!(peak >= series.firstRow)) return;
  await draw(hydrograph);
  zoom([peak - reach, peak + 1.5 * reach]);
  hydrograph.scrollIntoView({ block: "nearest" });
});
