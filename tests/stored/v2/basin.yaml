
name: tiny
step: 1h
simulation: {area_km2: 220, gauges: 3}
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: gauges.csv}
discharge: {file: discharge.csv, units: m3/s, timezone: UTC}
forcing:
  rain: {file: rain-*.nc}
periods:
  train: [2020-01-01, 2020-02-09]
  val: [2020-02-20, 2020-02-24]
  test: [2020-02-10, 2020-02-19]
window: {past: 6, future: 4}
