"""Time a live forecast under a made-up ensemble of 50 members, from reading the files to writing the bulletin.

Takes the arguments of pipeline.forecast, for a daily basin and with a date as issue_time."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import api
from pipeline.cli import settings_of
from pipeline.conf.settings import ForecastSettings
from pipeline.store.graph import read_graph
from pipeline.store.layout import GRAPH

MEMBERS = 50

settings = settings_of(ForecastSettings, sys.argv[1:])
gauges = read_graph(settings.basin_folder / GRAPH).gauges.id
issued = pd.Timestamp(settings.issue_time)
days = pd.date_range(issued, periods=settings.basin.window.future + 1)[1:]
rows = pd.MultiIndex.from_product(
    [[issued], days, range(MEMBERS), gauges], names=["issue_time", "time", "member", "gauge"]
)
rain = np.random.default_rng(0).gamma(0.5, 6, len(rows)).round(1)
with tempfile.TemporaryDirectory() as folder:
    table = Path(folder) / "ensemble.csv"
    pd.DataFrame({"rain": rain}, rows).to_csv(table)
    started, used = time.perf_counter(), time.process_time()
    api.run("forecast", *sys.argv[1:], f"rain_forecast.file={table}")
    print(f"{len(gauges)} gauges: {time.perf_counter() - started:.1f} s, {time.process_time() - used:.1f} s of CPU")
