"""`forecasts.nc`, `stitched.nc` and `attention.nc`, by the CF conventions."""

from pathlib import Path

import numpy as np
import xarray as xr

from models.interface import QUANTILES
from pipeline.conf.clock import times
from pipeline.files import atomic
from pipeline.inference.distribution import Forecasts
from pipeline.inference.hindcast import Hindcast
from pipeline.inference.stitch import stitch

FORMAT_VERSION = 1
STAMPS = "Sub-daily stamps end their step, in UTC."
DISCHARGE = {"standard_name": "water_volume_transport_in_river_channel", "units": "m3 s-1"}


def forecast_dataset(issue_steps: np.ndarray, step_s: int, forecasts: Forecasts) -> xr.Dataset:
    lead, dims = np.arange(1, forecasts.point.shape[2] + 1, dtype=np.int32), ("issue_time", "gauge", "lead")
    data = xr.Dataset(
        {"discharge": (dims, forecasts.point, DISCHARGE | {"long_name": "forecast"})},
        {
            "issue_time": ("issue_time", times(issue_steps, step_s), {"standard_name": "forecast_reference_time"}),
            "lead": ("lead", lead, {"long_name": f"steps of {step_s} s after the issue time", "units": "1"}),
        },
    )
    if forecasts.quantiles is None:
        return data
    band = ((*dims, "quantile"), forecasts.quantiles, DISCHARGE | {"long_name": "forecast quantile"})
    return data.assign(discharge_quantile=band).assign_coords(quantile=list(QUANTILES))


def write_forecasts(path: Path, cast: Hindcast) -> None:
    data = forecast_dataset(cast.issue_steps, cast.step_s, Forecasts(cast.forecast, cast.quantiles))
    _write(path, data, cast, "Forecasts by issue time and lead")


def write_stitched(path: Path, cast: Hindcast) -> None:
    mean, count = stitch(cast.issue_steps, cast.forecast)
    kept, dims = count > 0, ("time", "gauge")
    data = xr.Dataset(
        {
            "discharge": (dims, mean[kept].astype(np.float32), DISCHARGE | {"long_name": "mean over all leads"}),
            "observed": (dims, cast.observed[kept], DISCHARGE | {"long_name": "observed"}),
            "forecast_count": ("time", count[kept], {"long_name": "forecasts averaged", "units": "1"}),
        },
        {"time": ("time", times(cast.valid_steps[kept], cast.step_s), {"standard_name": "time", "axis": "T"})},
    )
    _write(path, data, cast, "Forecasts averaged over all leads; no such series is available in real time")


def write_attention(path: Path, maps: xr.Dataset, cast: Hindcast) -> None:
    _write(path, maps, cast, "Attention and view weights, with the observed forcing; of an ensemble, its first run's")


def _write(path: Path, data: xr.Dataset, cast: Hindcast, title: str) -> None:
    write_dataset(
        path, data.assign_attrs(title=title, weights=cast.weights), cast.gauge_ids, cast.simulated, cast.caveat
    )


def write_dataset(path: Path, data: xr.Dataset, gauge_ids: np.ndarray, simulated: bool, caveat: str) -> None:
    data = data.assign_coords(gauge=("gauge", gauge_ids, {"long_name": "gauge id"})).assign_attrs(
        Conventions="CF-1.11",
        source="Thalweg, on simulated data" if simulated else "Thalweg",
        comment=f"{caveat} {STAMPS}",
        format_version=FORMAT_VERSION,
    )
    with atomic(path) as partial:
        data.to_netcdf(partial, engine="netcdf4", encoding={name: {"zlib": True, "complevel": 1} for name in data})
