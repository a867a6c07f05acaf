"""Writing a simulation as the ordinary raw files that its basin file names."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.basin import PERIOD_NAMES, Basin
from pipeline.conf.clock import season_steps, times
from pipeline.errors import InputError
from pipeline.simulation import ledger, sites, water
from pipeline.sources.simulated import NOTICE

SPIN_UP_H, TAIL_H = 20 * 24, 6 * 24


def simulate(basin: Basin, say: Callable[[str], None]) -> Path:
    """Returns the folder that holds the files."""
    simulation, dem, rain = basin.simulation, basin.terrain.dem, basin.forcing["rain"].file
    if simulation is None:
        raise InputError(f"basin {basin.name} has no simulation section; try basin=demo, crb_sim or dsmrb_sim")
    if dem is None or basin.step_s != 3600 or len(basin.forcing) > 1 or rain.name.count("*") != 1:
        raise InputError("a simulated basin has a dem, a step of 1h, and only rain, in a file named like rain-*.nc")
    ledger.require_own([dem, basin.gauges.file, basin.discharge.file, rain, *([basin.dams.file] if basin.dams else [])])
    rng = np.random.default_rng(simulation.seed)
    site = sites.made_up(basin, simulation, rng)
    if basin.dams:
        with ledger.writing(basin.dams.file) as path:
            _dam_table(site).to_csv(path, index=False)

    axes, rain_cell = _weather_grid(site, basin.terrain.cell_km)
    x_km, y_km = (axis * km for axis, km in zip(axes, site.km_per_degree, strict=True))
    flows, written = [], []
    for steps in _seasons(basin):
        stamps = times(steps, basin.step_s)
        depths = water.storms(x_km, y_km, len(steps), rng)
        written.append(rain.with_name(rain.name.replace("*", str(stamps[0].astype("datetime64[D]")))))
        with ledger.writing(written[-1]) as path:
            _write_grid(path, "rain", depths, "mm", stamps, axes)
        true = site.network.flows(water.runoff(depths.reshape(len(steps), -1)), rain_cell)
        measured = np.column_stack([water.as_measured(flow, rng) for flow in true]) * site.flow_scale
        flows.append(pd.DataFrame(measured, pd.Index(stamps, name="time"), site.gauge_ids))
        say(f"simulated {stamps[0].astype('datetime64[D]')} to {stamps[-1].astype('datetime64[D]')}")
    with ledger.writing(basin.discharge.file) as path:
        pd.concat(flows).to_csv(path, float_format="%.5g")
    for stale in set(rain.parent.glob(rain.name)) - set(written):
        stale.unlink()
    return basin.discharge.file.parent


def _seasons(basin: Basin) -> list[np.ndarray]:
    """Unbroken runs of steps that hold all of the periods' seasons."""
    steps = np.sort(np.concatenate([season_steps(basin, name) for name in PERIOD_NAMES]))
    runs = np.split(steps, np.flatnonzero(np.diff(steps) > SPIN_UP_H + TAIL_H) + 1)
    return [np.arange(run[0] - SPIN_UP_H, run[-1] + TAIL_H) for run in runs]


def _weather_grid(site: sites.Site, cell_km: float) -> tuple[list[np.ndarray], np.ndarray]:
    """Its longitudes and latitudes, geographic as most products are; and the cell over each piece of land."""
    axes, indices = [], []
    for degrees, km in zip((site.network.lon, site.network.lat), site.km_per_degree, strict=True):
        step, margin = cell_km / km, site.margin_km / km
        axes.append(np.arange(degrees.min() - margin - step, degrees.max() + margin + 2 * step, step))
        indices.append(np.rint((degrees - axes[-1][0]) / step).astype(int))
    return axes, indices[1] * len(axes[0]) + indices[0]


def _dam_table(site: sites.Site) -> pd.DataFrame:
    network, (lon, lat) = site.network, site.dam_lon_lat
    return pd.DataFrame(
        {
            "id": [f"SIMDAM{number + 1}" for number in range(len(network.dams))],
            "name": "simulated",
            "lon": lon.round(6),
            "lat": lat.round(6),
            "area_km2": [round(network.upstream_km2(dam), 2) for dam in network.dams],
            "storage_m3": [network.storage_m3(dam) for dam in network.dams],
        }
    )


def _write_grid(
    path: Path, name: str, values: np.ndarray, units: str, stamps: np.ndarray, axes: list[np.ndarray]
) -> None:
    coords = {"time": stamps, "lat": ("lat", axes[1], {"units": "degrees_north"})}
    coords["lon"] = ("lon", axes[0], {"units": "degrees_east"})
    data = xr.Dataset({name: (("time", "lat", "lon"), values, {"units": units})}, coords, {"comment": NOTICE})
    data.to_netcdf(
        path, engine="netcdf4", encoding={name: {"zlib": True, "complevel": 1, "chunksizes": (24, *values.shape[1:])}}
    )
