# A simulated basin of the Des Moines River's size. `python -m pipeline.simulate basin=dsmrb_sim` writes its files.
name: dsmrb_sim
step: 1h
simulation: {area_km2: 35000, gauges: 33, dams: 5}
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: gauges.csv}
dams: {file: dams.csv}
discharge: {file: discharge.csv, units: m3/s, timezone: UTC}
forcing:
  rain: {file: rain-*.nc, units: mm}
months: [5, 9]
periods:
  train: [2012-01-01, 2015-12-31]
  val: [2016-01-01, 2016-12-31]
  test: [2017-01-01, 2018-12-31]
window: {past: 72, future: 72}
