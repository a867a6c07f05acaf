"""Scores of a forecast series against an observed one. Imports no stage."""

import numpy as np

from pipeline.metrics.bands import band_scores
from pipeline.metrics.duration import duration_scores
from pipeline.metrics.floods import flood_scores
from pipeline.metrics.peaks import peak_scores
from pipeline.metrics.series import component_scores, score
from pipeline.metrics.skill import skill_scores

__all__ = ["all_scores", "band_scores", "score", "skill_scores"]


def all_scores(
    observed: np.ndarray, forecast: np.ndarray, step_h: float, flood_m3s: float = np.nan
) -> dict[str, float]:
    """Every metric of one forecast series, on consecutive steps of `step_h` hours with NaN in the gaps."""
    steps = np.flatnonzero(~np.isnan(observed + forecast))
    seen, said = observed[steps].astype(np.float64), forecast[steps].astype(np.float64)
    return (
        score(observed, forecast, step_h)
        | component_scores(seen, said)
        | duration_scores(seen, said)
        | peak_scores(seen, said, steps, step_h)
        | flood_scores(seen, said, flood_m3s)
    )
