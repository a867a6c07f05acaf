"""Fit the default error of a rain forecast to Caravan MultiMet's GraphCast forecasts of 2017 and Caravan's rain.

Takes the folder that holds GRAPHCAST and timeseries."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import xarray as xr

from pipeline.conf.basin import DAY_S
from pipeline.inference.weather_error import DEFAULT_ERROR, WeatherError, fit_rain

folder = Path(sys.argv[1])
store = xr.open_dataset(folder / "GRAPHCAST/timeseries.zarr", decode_timedelta=False)
forecast = store.graphcast_total_precipitation.sel(date=slice("2017-01-01", "2017-12-22")).dropna("date").clip(0)
forecast = forecast.transpose("date", "lead_time", "basin")
files = [next(folder.glob(f"timeseries/netcdf/*/{basin}.nc")) for basin in forecast.basin.values]
record = xr.concat([xr.load_dataset(path).total_precipitation_sum for path in files], "basin", join="inner").clip(0)
valid = forecast.date + (forecast.lead_time - 1) * np.timedelta64(1, "D")
observed = record.sel(date=valid).transpose(*forecast.dims)
usual = record.sel(date=slice(None, "2014-12-31")).mean("date")
columns = fit_rain(forecast.values, observed.values, usual.values)
print(f"{forecast.sizes['date']} forecasts at {len(files)} catchments")
print(pd.DataFrame(columns, forecast.lead_time.values).round(2))

# A river sums the rain of several days, so the draws must also spread as widely as the error of such sums.
error = WeatherError(DEFAULT_ERROR, len(DEFAULT_ERROR), DAY_S, age_s=0)
places = SimpleNamespace(lon=np.zeros(len(files)), lat=np.zeros(len(files)))
draws = [error.drawn({"rain": rain[None]}, usual.values, places, seed) for seed, rain in enumerate(forecast.values)]
totals = np.array([own["rain"] for own in draws]).cumsum(2)
squared_error = ((observed.values.cumsum(1) - totals.mean(1)) ** 2).mean((0, 2))
print("variance of the drawn totals over their squared error:", (totals.var(1).mean((0, 2)) / squared_error).round(2))
