# The Cedar River, Iowa. Put the three raw inputs in <data>/crb; the gauge table comes with Thalweg.
# Gauge positions and areas: USGS (public domain). Links: WaterBench (Demir et al. 2022, MIT), repaired to a tree.
name: crb
step: 1h
terrain: {dem: dem.tif, cell_km: 4}
gauges: {file: crb_gauges.csv}
discharge: {file: discharge.csv}  # give preprocess basin.discharge.units and basin.discharge.timezone
forcing:
  rain: {file: rain*.nc}
months: [5, 9]
periods:
  train: [2012-01-01, 2015-12-31]
  val: [2016-01-01, 2016-12-31]
  test: [2017-01-01, 2018-12-31]
window: {past: 72, future: 72}
