"""Learning a weather forecast's bias and error from its archive and the basin's record."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pipeline.conf.rain_forecast import TEMPERATURES
from pipeline.inference.weather_ahead import WeatherAhead
from pipeline.inference.weather_error import DEFAULT_ERROR, day_starts, fit_rain, lead_days
from pipeline.store.prepared import Prepared

# The forecasts of fewer days hold too few storms to learn from.
LEAST_FORECASTS = 100
MOST_FORECASTS = 400
MOST_NODES = 200


def chosen_steps(issue_steps: np.ndarray, steps_per_day: int) -> np.ndarray:
    """Those to learn from: at most one a day, spread evenly. There are none if the archive is too short."""
    daily = issue_steps[np.unique(issue_steps // steps_per_day, return_index=True)[1]]
    return daily[:: -(-len(daily) // MOST_FORECASTS)] if len(daily) >= LEAST_FORECASTS else daily[:0]


def learn_error(
    forecasts: Iterable[tuple[int, WeatherAhead]], prepared: Prepared, usual_mm: np.ndarray
) -> pd.DataFrame | None:
    """A table like DEFAULT_ERROR from forecasts with their issue steps, or None if too few of them can be checked."""
    step_s = prepared.index.step_s
    nodes = slice(None, None, -(-len(usual_mm) // MOST_NODES))
    said_mm, seen_mm, leads = [], [], []
    too_warm_c: dict[str, list[np.ndarray]] = {}
    for issue_step, ahead in forecasts:
        future = ahead.members["rain"].shape[1]
        steps, starts = issue_step + 1 + np.arange(future), day_starts(future, step_s)
        lengths = np.diff(starts, append=future)[:, None]
        observed = prepared.read_forcing("rain", steps)[:, nodes]
        if np.isnan(observed).any():
            continue
        said_mm.append(np.add.reduceat(ahead.members["rain"].mean(0)[:, nodes], starts))
        seen_mm.append(np.add.reduceat(observed, starts))
        leads.append(lead_days(future, step_s, ahead.age_s))
        for name in TEMPERATURES:
            if name in ahead.members and name in prepared.index.shards:
                miss_c = (ahead.members[name].mean(0) - prepared.read_forcing(name, steps))[:, nodes]
                if not np.isnan(miss_c).any():
                    too_warm_c.setdefault(name, []).append(np.add.reduceat(miss_c, starts) / lengths)
    if len(leads) < LEAST_FORECASTS:
        return None

    rain = fit_rain(np.array(said_mm, float), np.array(seen_mm, float), usual_mm[nodes] * lengths)
    table = pd.DataFrame({"lead_days": np.median(leads, 0)} | rain)
    table["temperature_error_c"] = np.interp(
        table.lead_days, DEFAULT_ERROR.lead_days, DEFAULT_ERROR.temperature_error_c
    )
    misses_c = {name: np.array(own, float) for name, own in too_warm_c.items() if len(own) >= LEAST_FORECASTS}
    for name, own in misses_c.items():
        table[f"{name}_bias_c"] = own.mean((0, 2))
    if misses_c:
        table["temperature_error_c"] = np.mean([own.std((0, 2)) for own in misses_c.values()], 0)
    return table
