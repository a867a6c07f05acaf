"""The forecasts that a run has issued so far, and their pairs with what was then observed."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.errors import reading
from pipeline.inference.netcdf import BAND, POINT

FORECAST_NC = "forecast.nc"
_KEPT = (POINT, BAND, "observed", "warning_threshold", "warning_chance", "warning_above_now", "warning_raised")


def issued_files(forecasts: Path, step_s: int) -> dict[str, dict[int, Path]]:
    """By the folders' suffix from the `evaluate` options, which is mostly empty, and then by ascending issue step.

    Scenarios and replaced forecasts lie outside the folder `forecasts`, so they are left out.
    """
    files: dict[str, dict[int, Path]] = {}
    for path in sorted(forecasts.glob(f"*/{FORECAST_NC}")):
        if match := re.fullmatch(r"(\d{4}-\d\d-\d\dT\d{4})(?:-(.+))?", path.parent.name):
            time = datetime.strptime(match[1], "%Y-%m-%dT%H%M").replace(tzinfo=UTC)
            files.setdefault(match[2] or "", {})[int(time.timestamp()) // step_s] = path
    return files


def read_issued(path: Path, ids: Sequence[str] | np.ndarray) -> xr.Dataset:
    """What scoring needs of one forecast, at the gauges `ids`. It is NaN at those that the forecast lacks."""
    with reading(path, "a forecast", ValueError, KeyError), xr.open_dataset(path, engine="netcdf4") as file:
        kept = file[[POINT, *(name for name in _KEPT[1:] if name in file)]].load()
        return kept.isel(issue_time=0).reindex(gauge=np.array(ids, object))


def observed_ahead(record: pd.DataFrame, issue_step: int, leads: int) -> np.ndarray:
    """(gauges, leads), from a record by step and gauge. NaN where it has no reading yet."""
    return record.reindex(range(issue_step + 1, issue_step + 1 + leads)).to_numpy().T
