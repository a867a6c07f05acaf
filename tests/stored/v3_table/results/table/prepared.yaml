format_version: 3
arguments:
  basin.window.future: '2'
basin:
  name: table
  step: 1d
  gauges:
    file: /data/table/gauges.csv
  attributes:
    file: /data/table/attributes.csv
  discharge:
    file: /data/table/discharge.csv
    units: m3/s
  forcing:
    rain:
      file: /data/table/rain.csv
      units: mm
    snow:
      file: /data/table/snow.csv
      units: mm
  inflows:
    gate:
      file: /data/table/gate.csv
      units: m3/s
      at:
      - left
  runoff:
    enabled: false
  periods:
    train:
    - '2020-01-01'
    - '2020-08-31'
    val:
    - '2020-09-01'
    - '2020-10-31'
    test:
    - '2020-11-01'
    - '2020-12-31'
  window:
    past: 5
    future: 2
