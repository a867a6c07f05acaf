"""The discharge that each period may see, and two ways over its gaps."""

import numpy as np
import pandas as pd

from pipeline.conf.basin import PERIOD_NAMES, Basin, PeriodName
from pipeline.conf.clock import period_steps
from pipeline.conf.schema import nearest
from pipeline.errors import InputError
from pipeline.store.index import Index


def period_rows(index: Index, basin: Basin, period: PeriodName) -> slice:
    steps = period_steps(basin, period)
    return slice(max(0, steps.start - index.steps.start), max(0, steps.stop - index.steps.start))


def visible_discharge(index: Index, basin: Basin, period: PeriodName) -> np.ndarray:
    """Training sees neither of the other periods, and validation does not see the test period."""
    discharge = index.discharge.copy()
    for hidden in PERIOD_NAMES[PERIOD_NAMES.index(period) + 1 :]:
        discharge[period_rows(index, basin, hidden)] = np.nan
    return discharge


def without_gauges(discharge: np.ndarray, ids: np.ndarray, hidden: tuple[str, ...], key: str) -> np.ndarray:
    if unknown := [gauge for gauge in hidden if gauge not in ids]:
        raise InputError(f"{key}: the basin has no gauge {unknown[0]}; did you mean {nearest(unknown[0], list(ids))}?")
    return np.where(np.isin(ids, hidden), np.nan, discharge)


def carried_forward(discharge: np.ndarray, before_first: np.ndarray) -> np.ndarray:
    """The latest observation at each step. Never looks ahead."""
    carried = pd.DataFrame(discharge).ffill().to_numpy()
    return np.where(np.isnan(carried), before_first, carried)


def imputed(
    discharge: np.ndarray, gauge_downstream: np.ndarray, gauge_node: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's two steps (section 4.1.1). They look ahead, so give them the training period only.

    An outlet gauge is interpolated; every other gauge is regressed on the next one downstream. Returns the
    filled discharge, and each gauge's intercept and slope (NaN where none was fitted).
    """
    filled, lines = discharge.copy(), np.full((discharge.shape[1], 2), np.nan)
    for gauge in np.argsort(gauge_node)[::-1]:  # downstream first
        below, own = gauge_downstream[gauge], discharge[:, gauge].astype(np.float64)
        if below < 0:
            filled[:, gauge] = pd.Series(own).interpolate(limit_area="inside")
            continue
        both = ~np.isnan(own + discharge[:, below])
        if both.sum() > 1 and np.ptp(discharge[both, below]) > 0:
            lines[gauge] = np.polynomial.polynomial.polyfit(discharge[both, below].astype(np.float64), own[both], 1)
            filled[:, gauge] = np.where(
                np.isnan(own), (lines[gauge, 0] + lines[gauge, 1] * filled[:, below]).clip(0), own
            )
    return filled, lines
