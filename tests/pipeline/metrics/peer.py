"""The `neuralhydrology` package's figures, under Thalweg's names."""

import importlib.util
import warnings

import xarray as xr

from tests.support import need

THEIR_NAMES = {
    "nse": "NSE",
    "rmse": "RMSE",
    "kge": "KGE",
    "r": "Pearson-r",
    "alpha_nse": "Alpha-NSE",
    "beta_nse": "Beta-NSE",
    "beta_kge": "Beta-KGE",
    "fhv": "FHV",
    "fms": "FMS",
    "flv": "FLV",
    "peak_timing_h": "Peak-Timing",
    "missed_peaks": "Missed-Peaks",
    "peak_mape": "Peak-MAPE",
}


def neuralhydrology_scores(observed, forecast, step_h):
    """Of two series on one index of times."""
    need(importlib.util.find_spec("neuralhydrology"), "pip install neuralhydrology")
    from neuralhydrology.evaluation.metrics import calculate_metrics

    pair = (xr.DataArray(series.astype(float).rename_axis("date")) for series in (observed, forecast))
    with warnings.catch_warnings(action="ignore"):  # it uses much that pandas and xarray have deprecated
        scores = calculate_metrics(*pair, list(THEIR_NAMES.values()), "1D" if step_h == 24 else f"{step_h}h", "date")
    scores["Peak-Timing"] *= step_h
    return {name: scores[their_name] for name, their_name in THEIR_NAMES.items()}
