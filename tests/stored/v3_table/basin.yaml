
name: table
step: 1d
gauges: {file: gauges.csv}
discharge: {file: discharge.csv, units: m3/s}
forcing:
  rain: {file: rain.csv, units: mm}
  snow: {file: snow.csv, units: mm}
attributes: {file: attributes.csv}
inflows:
  gate: {file: gate.csv, units: m3/s, at: [left]}
runoff: {enabled: false}
periods:
  train: [2020-01-01, 2020-08-31]
  val: [2020-09-01, 2020-10-31]
  test: [2020-11-01, 2020-12-31]
window: {past: 5, future: 3}
