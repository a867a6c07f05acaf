"""A yardstick: a ridge regression on one gauge's own record, with the observed weather as its forecast."""

import numpy as np
import pandas as pd

from pipeline.conf.periods import Periods
from pipeline.metrics import score

PENALTIES = (0.1, 1, 10, 100, 1000)


def predictors(series: pd.DataFrame, lead: int) -> pd.DataFrame:
    """By issue day. Rain also enters times the root of the flow, since a wet catchment sheds more of it."""
    flow, rain, temperature = series.discharge, series.rain, series.temperature
    wetness = np.sqrt(flow.clip(lower=0))
    columns = [flow.shift(lag) for lag in range(5)] + [wetness]
    columns += [values.rolling(days, days // 2).mean() for values in (flow, rain, temperature) for days in (7, 30, 90)]
    for lag in range(-lead, 5):
        columns += [rain.shift(lag), rain.shift(lag) * wetness, temperature.clip(lower=0).shift(lag)]
    angle = 2 * np.pi * series.index.dayofyear.to_series(index=series.index) / 365.25
    return pd.concat([*columns, np.sin(angle), np.cos(angle)], axis=1, ignore_index=True)


def ridge_nse(series: pd.DataFrame, periods: Periods, lead: int) -> float:
    """On the test period. It is fitted on the training period, with the penalty that is best on validation."""
    table = predictors(series, lead).assign(target=series.discharge.shift(-lead)).dropna()
    train, val, test = (
        pd.concat([table[str(first) : str(last - pd.Timedelta(days=lead))] for first, last in period])
        for _, period in periods
    )
    if min(len(train), len(val), len(test)) < 2:
        return np.nan
    mean, spread = train.mean(), train.std().clip(lower=1e-9)

    def inputs(rows: pd.DataFrame) -> np.ndarray:
        return ((rows - mean) / spread).drop(columns="target").to_numpy()

    def nse(rows: pd.DataFrame, penalty: float) -> float:
        x = inputs(train)
        weights = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ (train.target - mean.target))
        return score(rows.target.to_numpy(), (inputs(rows) @ weights + mean.target).clip(0))["nse"]

    return nse(test, max(PENALTIES, key=lambda penalty: nse(val, penalty)))
