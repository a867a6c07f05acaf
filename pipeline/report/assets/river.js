// The river map and the chosen reach's hydrograph. report/river.py makes the data.
const riverBoxes = ["river-map", "reach"].map((id) => document.getElementById(id));
const [slider, playButton, clock] = ["frame", "play", "clock"].map((id) => document.getElementById(id));
const FRAME_MS = 120;
const frames = river.steps.length;
const riverRows = river.steps.map((step) => step - series.firstMs / series.stepMs);
const riverFlow = unpack(river.flow, river.precision); // reach after reach
let chosenReach, followedGauge, playing = null;

// The indices at which each key occurs.
function grouped(keys) {
  const groups = new Map(keys.map((key) => [key, []]));
  keys.forEach((key, index) => groups.get(key).push(index));
  return groups;
}

const classOf = (value, bounds) => bounds.filter((bound) => value >= bound).length;
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const sitesOn = grouped(river.sites);
const nameOf = (reach) => sitesOn.get(reach)?.map((site) => river.siteLabels[site]).join(", ") ?? `Node ${river.nodes[reach]}`;
const reachLabels = river.nodes.map((_, reach) => `${nameOf(reach)}, ${rounded(river.areas[reach])} km²`);
// The pointer finds points and not lines, so each reach has a few unseen ones.
const handles = river.ends.flatMap(([x0, y0, x1, y1], reach) =>
  [0.2, 0.5, 0.8].map((part) => ({ reach, x: x0 + part * (x1 - x0), y: y0 + part * (y1 - y0) })),
);

// A choice of gauge in the page's bar chooses its reach too.
function reachNow() {
  if (followedGauge !== chosen("gauge")) chosenReach = river.sites[(followedGauge = chosen("gauge"))];
  return chosenReach;
}

function strokesOf(reaches, color, width) {
  const along = (axis) => reaches.flatMap((reach) => [river.ends[reach][axis], river.ends[reach][axis + 2], null]);
  return { x: along(0), y: along(1), mode: "lines", line: { color, width }, hoverinfo: "skip", showlegend: false };
}

drawers["river-map"] = async ({ traces: [land], layout }) => {
  const flow = await riverFlow, frame = Number(slider.value);
  const now = river.nodes.map((_, reach) => flow[reach * frames + frame]);
  const colour = now.map((m3s, reach) => classOf(m3s * river.toRunoff[reach], river.colourBounds));
  const alike = grouped(now.map((m3s, reach) => `${classOf(m3s, river.widthBounds)} ${colour[reach]}`));
  const lines = river.widths.flatMap((width, wide) => river.colours.map((own, shade) => strokesOf(alike.get(`${wide} ${shade}`) ?? [], own, width)));
  const legend = river.colours.map((color, shade) => ({ x: [null], y: [null], mode: "lines", line: { color, width: 4 }, name: river.colourNames[shade] }));
  const hints = now.map((m3s, reach) => `${reachLabels[reach]}: ${rounded(m3s)} m³/s`);
  const pointable = (points) => ({
    x: points.map(({ x }) => x),
    y: points.map(({ y }) => y),
    meta: { reaches: points.map(({ reach }) => reach) },
    hovertext: points.map(({ reach }) => hints[reach]),
    hoverinfo: "text",
    showlegend: false,
  });
  const outletOf = (reach) => ({ reach, x: river.ends[reach][0], y: river.ends[reach][1] });
  const marker = {
    size: river.siteSize,
    color: river.sites.map((reach) => river.colours[colour[reach]]),
    symbol: river.sites.map((_, site) => (site < river.gauges ? "circle" : "diamond")),
    line: { color: "#222", width: 1 },
  };
  const traces = [
    land,
    strokesOf([reachNow()], "#ffb000", 11),
    ...lines,
    ...legend,
    { ...pointable(handles), mode: "lines", line: { width: 0 } },
    { ...pointable([outletOf(reachNow())]), mode: "markers", marker: { size: river.siteSize + 8, color: "#ffb000" }, hoverinfo: "skip" },
    { ...pointable(river.sites.map(outletOf)), mode: "markers+text", text: river.siteIds, textposition: "top center", marker },
  ];
  return { traces, layout: { ...layout, uirevision: "kept", legend: { itemclick: false, itemdoubleclick: false } } };
};

drawers.reach = async () => {
  const reach = reachNow(), x = riverRows.map(stampOf), [low, high] = river.hours[reach];
  const line = (name, y, color) => ({ name, x, y, mode: "lines", line: { color, width: 2 }, yhoverformat: ".3~r" });
  const traces = [line("Forecast", (await riverFlow).slice(reach * frames, (reach + 1) * frames), series.runs[0].colour)];
  const [site] = sitesOn.get(reach) ?? [];
  if (site in byGauge) {
    const observed = await unpackSeries(byGauge[site].series.observed);
    traces.push(line("Observed", riverRows.map((row) => observed[row]), "#111"));
  }
  const travel = high ? `<br>To the outlet: ${rounded(low)} h at low flow, ${rounded(high)} h in a flood` : "";
  const layout = {
    title: { text: reachLabels[reach] + travel, font: { size: 13 }, x: 0.01, y: 0.97 },
    margin: { t: 80 },
    xaxis: { type: "date", title: { text: series.stepMs === DAY_MS ? "" : "UTC" } },
    yaxis: { title: { text: "Discharge (m³/s)" }, rangemode: "tozero" },
    shapes: [{ type: "line", x0: x[slider.value], x1: x[slider.value], yref: "paper", y0: 0, y1: 1, line: { color: "#ffb000" } }],
    hovermode: "x unified",
    showlegend: true,
  };
  return { traces, layout };
};

function showTime() {
  const stamp = stampOf(riverRows[slider.value]);
  clock.textContent = series.stepMs === DAY_MS ? stamp.slice(0, 10) : `${stamp.replace("T", " ")} UTC`;
}

function showFrame() {
  showTime();
  riverBoxes.forEach((box) => delete box.dataset.drawn);
  return Promise.all(riverBoxes.map(draw));
}

function pause() {
  playing = null;
  playButton.textContent = "Play";
}

// A frame waits for the one before, so that a slow machine plays slowly and stays responsive.
async function play() {
  const thisTurn = (playing = Symbol());
  playButton.textContent = "Pause";
  let frame = Number(slider.value);
  if (frame === frames - 1 || !slider.dataset.moved) frame = 0;
  for (slider.dataset.moved = "yes"; playing === thisTurn && frame < frames; frame++) {
    slider.value = frame;
    await Promise.all([showFrame(), new Promise((resolve) => setTimeout(resolve, FRAME_MS))]);
  }
  if (playing === thisTurn) pause();
}

Object.assign(slider, { max: frames - 1, value: river.peak });
showTime();
slider.addEventListener("input", () => {
  slider.dataset.moved = "yes";
  pause();
  showFrame();
});
playButton.addEventListener("click", () => (playing ? pause() : play()));
riverBoxes[0].addEventListener("picked", ({ detail: point }) => {
  chosenReach = point.data.meta.reaches[point.pointIndex];
  showFrame();
});
