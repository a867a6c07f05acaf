// The search box. It narrows the list of gauges and chooses the best match.
const search = document.getElementById("search");
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const searchable = [...choices.gauge.options].map((option) => ({ option, gauge: Number(option.value), text: folded(option.text) }));
let found = null; // the gauges that match, or null while the box is empty

function showChosenGauge() {
  const shown = document.getElementById("hydrograph")?.closest("figure") ?? document.getElementById("gauge-table").parentNode;
  shown.scrollIntoView();
}

search.addEventListener("input", () => {
  const query = folded(search.value).trim(), words = query.split(/\s+/);
  const matches = searchable.filter(({ text }) => words.every((word) => text.includes(word)));
  found = query ? new Set(matches.map(({ gauge }) => gauge)) : null;
  searchable.forEach(({ option, gauge }) => (option.hidden = matches.length > 0 && found?.has(gauge) === false));
  document.getElementById("found").textContent = query ? `${matches.length} found` : "";
  // A label begins with the id, so "12" chooses gauge 12 rather than 112.
  const best = matches.find(({ text }) => `${text} `.startsWith(`${query} `)) ?? matches[0];
  if (query && best) choices.gauge.value = best.gauge;
  refresh();
});
search.addEventListener("keydown", ({ key }) => key === "Enter" && found?.size && showChosenGauge());
