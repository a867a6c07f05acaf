# A small simulated basin. `python -m pipeline.simulate basin=demo` writes its files to <data>/demo.
name: demo
step: 1h
simulation: {area_km2: 480, gauges: 3}
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: gauges.csv}
dams: {file: dams.csv}
discharge: {file: discharge.csv, units: m3/s, timezone: UTC}
forcing:
  rain: {file: rain-*.nc, units: mm}
periods:
  train: [2020-01-01, 2020-12-31]
  val: [2021-01-01, 2021-03-31]
  test: [2021-04-01, 2021-07-31]
window: {past: 24, future: 24}
