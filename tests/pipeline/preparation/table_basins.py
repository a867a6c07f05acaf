"""Small daily basins without terrain, written for a test."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import api
from pipeline.conf.load import load
from pipeline.conf.settings import Settings
from pipeline.forcing.discharge import open_discharge
from pipeline.forcing.nodes import open_channel
from pipeline.store.prepared import open_prepared
from pipeline.terrain.sub_catchments import sub_catchment_graph

DAYS = pd.date_range("2020-01-01", "2020-12-31", name="time")
STEPS = np.arange(len(DAYS)) + 18_262
PERIODS = """
periods:
  train: [2020-01-01, 2020-08-31]
  val: [2020-09-01, 2020-10-31]
  test: [2020-11-01, 2020-12-31]
window: {past: 5, future: 3}
"""
BASIN = """
name: table
step: 1d
gauges: {file: gauges.csv}
discharge: {file: discharge.csv, units: m3/s}
forcing:
  rain: {file: rain.csv, units: mm}
"""
# The outlet comes first, so the nodes' order is not the gauges'.
GAUGES = "id,area_km2,downstream_id,downstream_km\nlow,400,,\nleft,100,low,12\nright,200,low,\n"
PLACED = "id,area_km2,downstream_id,lon,lat\nlow,400,,10,50\nleft,100,low,10,50.2\nright,200,low,10.3,50\n"
RUNOFF_SHARE = 0.5


def showers(columns=1):
    """(days, columns) in mm."""
    rng = np.random.default_rng(0)
    return (rng.exponential(8, (len(DAYS), columns)) * (rng.random((len(DAYS), columns)) < 0.4)).round(1)


@dataclass(frozen=True)
class TableBasin:
    root: Path

    @property
    def folder(self):
        return self.root / "out" / "table"

    def write(self, name, text):
        (self.root / name).write_text(text)
        return self.root / name

    def table(self, name):
        return pd.read_csv(self.root / name, index_col=0, parse_dates=True)

    def edit(self, name, change):
        change(self.table(name)).to_csv(self.root / name)

    def arguments(self, *more):
        return [f"basin={self.root / 'basin.yaml'}", f"out={self.root / 'out'}", *more]

    def basin(self, *arguments):
        return load(Settings, self.arguments(*arguments)).basin

    def graph(self, *arguments):
        return sub_catchment_graph(self.basin(*arguments))

    def preprocess(self, *arguments):
        api.run("preprocess", *self.arguments(*arguments))
        return open_prepared(self.folder)

    def discharge(self, *arguments):
        with tempfile.TemporaryFile() as scratch:
            series = open_discharge(self.basin(*arguments), self.graph(*arguments), scratch)
            return series.read(range(STEPS[0], STEPS[-1] + 1))

    def channel(self, name, *arguments, steps=None):
        """(steps, gauges): the values at each gauge's own node."""
        graph = self.graph(*arguments)
        with tempfile.TemporaryFile() as scratch:
            channel = open_channel(self.basin(*arguments), name, graph, None, scratch)
            values, _ = channel.read(steps or range(STEPS[0], STEPS[-1] + 1))
        return values[:, graph.gauges.node]


def write_basin(root, gauges=GAUGES):
    """The same rain falls everywhere, and RUNOFF_SHARE of it leaves on the same day."""
    site = TableBasin(root)
    site.write("basin.yaml", BASIN + PERIODS)
    areas_km2 = pd.read_csv(site.write("gauges.csv", gauges), dtype={"id": str}, index_col="id").area_km2
    rain = pd.DataFrame(np.tile(showers(), len(areas_km2)), DAYS, areas_km2.index.tolist())
    rain.to_csv(root / "rain.csv")
    (RUNOFF_SHARE * rain * areas_km2 / 86.4).to_csv(root / "discharge.csv")
    return site


def lone_catchments(count):
    """A gauge table with no links and no positions."""
    return "id,area_km2\n" + "".join(f"g{number},{100 + number}\n" for number in range(count))
