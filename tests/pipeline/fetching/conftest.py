import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

from pipeline.conf.fetch import Item
from pipeline.fetching import web
from tests.pipeline.fetching.archives import CHARLES_CITY, IONIA, JANESVILLE, Archives
from tests.support import call

ITEMS = get_args(Item)
BASIN = f"""
name: upper
step: 1h
fetch:
  sites: [{JANESVILLE}, {CHARLES_CITY}, USGS-{IONIA}]
  dates: [2014-01-01, 2014-01-31]
  dem_arcsec: 60
  retries: 2
terrain: {{dem: dem.tif, cell_km: 4}}
gauges: {{file: gauges.csv}}
dams: {{file: dams.csv}}
discharge: {{file: discharge.csv, units: m3/s, timezone: UTC}}
forcing:
  rain: {{file: rain-*.nc}}
  tmin: {{file: tmin-*.nc}}
  tmax: {{file: tmax-*.nc}}
periods:
  train: [2014-01-02, 2014-01-02]
  val: [2014-01-03, 2014-01-03]
  test: [2014-01-04, 2014-01-04]
window: {{past: 3, future: 2}}
"""


@dataclass(frozen=True)
class Upper:
    """The upper Cedar River, as a list of sites."""

    root: Path
    archives: Archives

    def arguments(self, *more, only=ITEMS):
        skipped = ",".join(item for item in ITEMS if item not in ("gauges", *only))
        return [f"basin={self.root}", *self.archives.arguments, f"basin.fetch.skip=[{skipped}]", *more]

    def fetch(self, *more, **only):
        call("fetch", *self.arguments(*more, **only))

    def table(self, name, **options):
        return pd.read_csv(self.root / name, dtype={"id": str, "downstream_id": str}, **options)

    @property
    def files(self):
        return sorted(path.name for path in self.root.iterdir() if path.name not in ("basin.yaml", ".cache"))


@pytest.fixture(autouse=True)
def loopback_alone(monkeypatch):
    """Whatever a library's default address is, it is neither looked up nor handed to a proxy."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a test asked for the host {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def archives(real_data, monkeypatch):
    monkeypatch.setattr(web, "FIRST_PAUSE_S", 0.001)
    with Archives(real_data).serving() as served:
        yield served


@pytest.fixture
def upper(archives, tmp_path):
    (tmp_path / "upper").mkdir()
    (tmp_path / "upper/basin.yaml").write_text(BASIN)
    return Upper(tmp_path / "upper", archives)
