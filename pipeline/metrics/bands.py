"""Scores of quantile forecasts."""

from collections.abc import Sequence

import numpy as np

HIGH_PERCENTILE = 95


def band_scores(
    observed: np.ndarray, forecast: np.ndarray, quantiles: np.ndarray, levels: Sequence[float]
) -> dict[str, float]:
    """The mean pinball loss (Koenker and Bassett 1978), and the share of observations within the outer quantiles.

    Both also for the highest 5% of the point forecasts. Choosing by the observation would punish a right band.
    """
    seen, scores = ~np.isnan(observed), {}
    over = quantiles - observed[:, None]
    for suffix, chosen in (("", seen), ("_high", seen & (forecast > np.percentile(forecast, HIGH_PERCENTILE)))):
        miss = over[chosen].astype(np.float64)
        scores[f"pinball{suffix}"] = (miss.clip(0) - miss * levels).mean() if len(miss) else np.nan
        scores[f"coverage{suffix}"] = ((miss[:, 0] <= 0) & (miss[:, -1] >= 0)).mean() if len(miss) else np.nan
    return scores
