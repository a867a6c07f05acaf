"""`forecasts.nc` and `stitched.nc`, by the CF conventions."""

from pathlib import Path

import numpy as np
import xarray as xr

from pipeline.conf.clock import times
from pipeline.files import atomic
from pipeline.inference.hindcast import Hindcast
from pipeline.inference.stitch import stitch

FORMAT_VERSION = 1
_DISCHARGE = {"standard_name": "water_volume_transport_in_river_channel", "units": "m3 s-1"}


def write_forecasts(path: Path, cast: Hindcast) -> None:
    lead = np.arange(1, cast.forecast.shape[2] + 1, dtype=np.int32)
    issued = times(cast.issue_steps, cast.step_s)
    data = xr.Dataset(
        {"discharge": (("issue_time", "gauge", "lead"), cast.forecast, _DISCHARGE | {"long_name": "forecast"})},
        {
            "issue_time": ("issue_time", issued, {"standard_name": "forecast_reference_time"}),
            "lead": ("lead", lead, {"long_name": f"steps of {cast.step_s} s after the issue time", "units": "1"}),
        },
    )
    _write(path, data, cast, "Forecasts by issue time and lead")


def write_stitched(path: Path, cast: Hindcast) -> None:
    mean, count = stitch(cast.issue_steps, cast.forecast)
    kept, dims = count > 0, ("time", "gauge")
    data = xr.Dataset(
        {
            "discharge": (dims, mean[kept].astype(np.float32), _DISCHARGE | {"long_name": "mean over all leads"}),
            "observed": (dims, cast.observed[kept], _DISCHARGE | {"long_name": "observed"}),
            "forecast_count": ("time", count[kept], {"long_name": "forecasts averaged", "units": "1"}),
        },
        {"time": ("time", times(cast.valid_steps[kept], cast.step_s), {"standard_name": "time", "axis": "T"})},
    )
    _write(path, data, cast, "Forecasts averaged over all leads; no such series is available in real time")


def _write(path: Path, data: xr.Dataset, cast: Hindcast, title: str) -> None:
    data = data.assign_coords(gauge=("gauge", cast.gauge_ids, {"long_name": "gauge id"})).assign_attrs(
        Conventions="CF-1.11",
        title=title,
        source="Thalweg, on simulated data" if cast.simulated else "Thalweg",
        comment="A hindcast: observed forcing stands in for its forecast. Sub-daily stamps end their step, in UTC.",
        weights=cast.weights,
        format_version=FORMAT_VERSION,
    )
    with atomic(path) as partial:
        data.to_netcdf(partial, engine="netcdf4", encoding={"discharge": {"zlib": True, "complevel": 1}})
