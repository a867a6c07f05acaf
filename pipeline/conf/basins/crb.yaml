# The Cedar River, Iowa. `python -m pipeline.fetch basin=crb` writes its raw files to <data>/crb.
# Gauge positions and areas: USGS (public domain). Links: WaterBench (Demir et al. 2022, MIT), repaired to a tree.
name: crb
step: 1h
fetch: {dem_arcsec: 3}
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: crb_gauges.csv}
dams: {file: dams.csv}
discharge: {file: discharge.csv, units: m3/s, timezone: UTC}
forcing:
  rain: {file: rain-*.nc}
  tmin: {file: tmin-*.nc}
  tmax: {file: tmax-*.nc}
months: [5, 9]
periods:
  train: [2012-01-01, 2015-12-31]
  val: [2016-01-01, 2016-12-31]
  test: [2017-01-01, 2018-12-31]
window: {past: 72, future: 72}
