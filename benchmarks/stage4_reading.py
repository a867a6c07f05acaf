"""Stage IV files a second on one core, from the folder to values per node of a simulated Cedar-sized basin.

Usage: python benchmarks/stage4_reading.py HOURLY_STAGE_IV_FILE...

Each file is copied to consecutive hours. Times are the process's CPU time, and include listing the folder and
computing the regridding weights.
"""

import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from pyproj import CRS

from pipeline.conf.series import Forcing
from pipeline.forcing.nodes import NodeForcing
from pipeline.sources.grids import Grid
from pipeline.terrain.graph import BasinGraph, Footprint

FILES, LONG_RECORD = 500, 60_000
START = datetime(2012, 5, 1)
NODES_ACROSS, CELLS_PER_NODE = 36, 40  # 1,296 nodes of 4 km, from 100 m terrain


def basin() -> tuple[BasinGraph, Footprint]:
    """A square in Iowa. Reading needs only the nodes' areas and places."""
    row, col = np.indices((NODES_ACROSS * CELLS_PER_NODE,) * 2) // CELLS_PER_NODE
    footprint = Footprint(row * NODES_ACROSS + col, (100, 0, 450e3, 0, -100, 4800e3), CRS.from_epsg(26915).to_wkt())
    north, east = np.divmod(np.arange(NODES_ACROSS**2), NODES_ACROSS)
    lon, lat = -93.6 + 0.049 * east, 43.3 - 0.036 * north
    return BasinGraph(np.full(len(lon), -1), np.full(len(lon), 16.0), lon, lat, {}, None), footprint


def name(hour: int) -> str:
    return f"ST4.{START + timedelta(hours=hour):%Y%m%d%H}.01h.grib"


def restamped(message: bytes, hour: int) -> bytes:
    """The message as the total of the hour that ends `hour` hours after START."""
    out, end = bytearray(message), START + timedelta(hours=hour)
    start = end - timedelta(hours=1)
    if message[7] == 1:
        out[20:24] = start.year - 2000, start.month, start.day, start.hour
        return bytes(out)
    section = 16
    while message[section + 4] != 4:
        section += int.from_bytes(message[section : section + 4])
    for at, when in ((28, start), (section + 34, end)):
        out[at : at + 5] = *when.year.to_bytes(2), when.month, when.day, when.hour
    return bytes(out)


def files_per_s(message: bytes, folder: Path) -> float:
    for hour in range(FILES):
        (folder / name(hour)).write_bytes(restamped(message, hour))
    graph, footprint = basin()
    started = time.process_time()
    with tempfile.TemporaryFile() as scratch:
        forcing = NodeForcing("rain", Forcing(file=folder), 3600, graph, footprint, scratch)
        values, _ = forcing.read(forcing.record)
    seconds = time.process_time() - started
    assert values.shape == (FILES, NODES_ACROSS**2)
    assert np.isfinite(values).all()
    return FILES / seconds


def opening_s(message: bytes, folder: Path) -> float:
    """Only the first and last file are opened, so the others may be empty."""
    for hour in range(LONG_RECORD):
        (folder / name(hour)).write_bytes(restamped(message, hour) if hour in (0, LONG_RECORD - 1) else b"")
    started = time.process_time()
    assert len(Grid("rain", Forcing(file=folder), "rain").series(np.arange(1300), 3600).steps) == LONG_RECORD
    return time.process_time() - started


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    for sample in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as short, tempfile.TemporaryDirectory() as long:
            rate, seconds = files_per_s(sample.read_bytes(), Path(short)), opening_s(sample.read_bytes(), Path(long))
        print(f"{sample.name}: {rate:.0f} files/s; a record of {LONG_RECORD:,} files opens in {seconds:.1f} s")
