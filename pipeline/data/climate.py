"""The usual course of a forcing through the year and the day. It stands in where a live forecast has no weather."""

import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S

SEASONS = 24


def _slots(steps: np.ndarray, step_s: int) -> tuple[np.ndarray, np.ndarray]:
    days, of_day = np.divmod(steps, DAY_S // step_s)
    return (days / 365.25 % 1 * SEASONS).astype(int), of_day


def fit_climate(summary: np.ndarray, steps: np.ndarray, step_s: int) -> np.ndarray:
    """(SEASONS, steps of a day): the mean middle of the nodes' range. A season without data takes the nearest."""
    middle = pd.Series((summary["low"].astype(np.float64) + summary["high"]) / 2)
    table = middle.groupby(list(_slots(steps, step_s))).mean().unstack().dropna(how="all")
    table = table.reindex(columns=range(DAY_S // step_s)).T.fillna(table.mean(axis=1)).T
    apart = np.abs(np.arange(SEASONS)[:, None] - table.index.to_numpy())
    return table.to_numpy()[np.minimum(apart, SEASONS - apart).argmin(1)]


def usual_values(climate: np.ndarray, steps: np.ndarray, step_s: int, recent: np.ndarray) -> np.ndarray:
    """(steps, nodes). Each node keeps the offset from the others that it had in `recent` (steps, nodes)."""
    whole = recent[~np.isnan(recent).any(1)]
    middle = (whole.min(1) + whole.max(1)) / 2
    offset = (whole - middle[:, None]).mean(0)
    return climate[_slots(steps, step_s)][:, None] + offset
