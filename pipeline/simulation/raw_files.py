"""Writing a made-up basin as the ordinary raw files that its basin file names."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from affine import Affine
from pyproj import Transformer

from pipeline.conf.basin import PERIOD_NAMES, Basin
from pipeline.conf.clock import season_steps, times
from pipeline.errors import InputError
from pipeline.files import atomic
from pipeline.simulation import water
from pipeline.simulation.landscape import Landscape, make_landscape, place_gauges

# Equal-area, and in open ocean so that nobody takes it for a real river.
CRS = "+proj=laea +lat_0=42 +lon_0=-40 +datum=WGS84 +units=m"
KM_PER_DEGREE = (82.85, 111.07)
RASTER_CELLS_PER_NODE = 8
SPIN_UP_H, TAIL_H = 20 * 24, 6 * 24
LEDGER = "SIMULATED.txt"
NOTICE = "Simulated by Thalweg: no real river."


def simulate(basin: Basin, say: Callable[[str], None]) -> Path:
    """Returns the folder that holds the files."""
    simulation, dem, rain = basin.simulation, basin.terrain.dem, basin.forcing["rain"].file
    if simulation is None:
        raise InputError(f"basin {basin.name} has no simulation section; try basin=demo, crb_sim or dsmrb_sim")
    if dem is None or basin.step_s != 3600 or len(basin.forcing) > 1 or rain.name.count("*") != 1:
        raise InputError("a simulated basin has a dem, a step of 1h, and only rain, in a file named like rain-*.nc")
    ledger = _Ledger(dem.parent)
    ledger.require_own([dem, basin.gauges.file, basin.discharge.file, *rain.parent.glob(rain.name)])
    rng = np.random.default_rng(simulation.seed)
    land = make_landscape(simulation.area_km2, basin.terrain.cell_km / RASTER_CELLS_PER_NODE, rng)
    cells, first_gauge = place_gauges(land, simulation.gauges, rng)
    below = np.where(land.downstream[cells] == cells, -1, first_gauge[land.downstream[cells]])
    ids = np.array([f"SIM{number + 1:02d}" for number in range(len(cells))])

    height, width = land.elevation_m.shape
    size_m = 1e3 * land.cell_km
    transform = Affine(size_m, 0, -size_m * width / 2, 0, -size_m, size_m * height / 2)
    rows, cols = np.divmod(np.arange(height * width), width)
    x, y = transform.c + size_m * (cols + 0.5), transform.f - size_m * (rows + 0.5)
    lon, lat = Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform(x, y)
    with ledger.writing(dem) as path:
        _write_dem(path, land, transform)
    with ledger.writing(basin.gauges.file) as path:
        gauges = {"id": ids, "name": "simulated", "lon": lon[cells].round(6), "lat": lat[cells].round(6)}
        gauges |= {"area_km2": land.upstream_km2[cells].round(2), "downstream_id": np.where(below < 0, "", ids[below])}
        pd.DataFrame(gauges).to_csv(path, index=False)

    # The rain comes on a geographic grid, as most products do.
    spacing = [basin.terrain.cell_km / km for km in KM_PER_DEGREE]
    axes = [np.arange(v.min() - step, v.max() + 2 * step, step) for v, step in zip((lon, lat), spacing, strict=True)]
    col, row = (
        np.rint((v - axis[0]) / step).astype(int) for v, axis, step in zip((lon, lat), axes, spacing, strict=True)
    )
    rain_cell, catchments = row * len(axes[0]) + col, _catchments(first_gauge, below)
    flows, written = [], []
    for steps in _seasons(basin):
        stamps = times(steps, basin.step_s)
        depths = water.storms(axes[0] * KM_PER_DEGREE[0], axes[1] * KM_PER_DEGREE[1], len(steps), rng)
        written.append(rain.with_name(rain.name.replace("*", str(stamps[0].astype("datetime64[D]")))))
        with ledger.writing(written[-1]) as path:
            _write_rain(path, depths, stamps, axes)
        runoff, flow = water.runoff(depths.reshape(len(steps), -1)), {}
        for gauge_id, cell, inside in zip(ids, cells, catchments, strict=True):
            distance_km = land.to_outlet_km[inside] - land.to_outlet_km[cell]
            flow[gauge_id] = water.as_measured(
                water.discharge(runoff, rain_cell[inside], distance_km, land.cell_km**2), rng
            )
        flows.append(pd.DataFrame(flow, pd.Index(stamps, name="time")))
        say(f"simulated {stamps[0].astype('datetime64[D]')} to {stamps[-1].astype('datetime64[D]')}")
    with ledger.writing(basin.discharge.file) as path:
        pd.concat(flows).to_csv(path, float_format="%.5g")
    for stale in set(rain.parent.glob(rain.name)) - set(written):
        stale.unlink()
    return dem.parent


def _seasons(basin: Basin) -> list[np.ndarray]:
    """Unbroken runs of steps that hold all of the periods' seasons."""
    steps = np.sort(np.concatenate([season_steps(basin, name) for name in PERIOD_NAMES]))
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > SPIN_UP_H + TAIL_H) + 1)
    return [np.arange(run[0] - SPIN_UP_H, run[-1] + TAIL_H) for run in runs]


def _catchments(first_gauge: np.ndarray, below: np.ndarray) -> list[np.ndarray]:
    feeders: list[list[int]] = [[] for _ in below]
    for gauge in range(len(below)):
        reached = gauge
        while reached >= 0:
            feeders[reached].append(gauge)
            reached = below[reached]
    return [np.flatnonzero(np.isin(first_gauge, own)) for own in feeders]


def _write_dem(path: Path, land: Landscape, transform: Affine) -> None:
    height, width = land.elevation_m.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, CRS, transform, "float32", -9999, compress="deflate"
    ) as file:
        file.write(np.nan_to_num(land.elevation_m, nan=-9999), 1)
        file.update_tags(comment=NOTICE)


def _write_rain(path: Path, depths: np.ndarray, stamps: np.ndarray, axes: list[np.ndarray]) -> None:
    coords = {"time": stamps, "lat": ("lat", axes[1], {"units": "degrees_north"})}
    coords["lon"] = ("lon", axes[0], {"units": "degrees_east"})
    data = xr.Dataset({"rain": (("time", "lat", "lon"), depths, {"units": "mm"})}, coords, {"comment": NOTICE})
    data.to_netcdf(
        path, engine="netcdf4", encoding={"rain": {"zlib": True, "complevel": 1, "chunksizes": (24, *depths.shape[1:])}}
    )


class _Ledger:
    """Lists the checksum of every file written here, so that no other file is ever replaced."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER

    def require_own(self, paths: list[Path]) -> None:
        known = self._path.read_text() if self._path.exists() else ""
        for path in paths:
            if path.exists() and self._checksum(path) not in known:
                raise InputError(f"{path}: was not simulated, or has been edited; move it away or choose another data=")

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            yield partial
            heading = "" if self._path.exists() else f"{NOTICE}\n"
            with self._path.open("a") as ledger:
                ledger.write(f"{heading}{self._checksum(partial)}  {path.name}\n")

    @staticmethod
    def _checksum(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
