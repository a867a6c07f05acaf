"""Skill over a reference forecast, and how sure it is."""

import functools
import math

import numpy as np

INTERVAL = (0.05, 0.95)
RESAMPLES = 1000
# A block holds a flood and its recession, and is long beside the overlap of successive forecasts.
BLOCK_DAYS, BLOCK_LEADS = 14, 4
LEAST_BLOCKS = 4


def skill_scores(
    observed: np.ndarray, forecast: np.ndarray, reference: np.ndarray, step_h: float, lead: int = 1
) -> dict[str, float]:
    """1 - MSE over the reference's MSE: with persistence, the coefficient of Kitanidis and Bras (1980).

    The 90% interval is from a circular block bootstrap (Politis and Romano 1992) of both errors together.
    Every call draws from one seed, so runs that are scored on the same steps meet the same resamples.
    """
    errors = np.square(np.array([forecast, reference], np.float64) - observed)
    errors = errors[:, ~np.isnan(errors).any(0)]
    own, referred = errors.sum(1)
    low = high = np.nan
    count, block = errors.shape[1], max(math.ceil(BLOCK_DAYS * 24 / step_h), BLOCK_LEADS * lead)
    if referred and count >= LEAST_BLOCKS * block:
        running = np.concatenate([errors, errors[:, :block]], 1).cumsum(1)
        block_sums = running[:, block:] - running[:, :count]
        sums = [by_start.take(_block_starts(count, block)).sum(0) for by_start in block_sums]
        with np.errstate(divide="ignore", invalid="ignore"):  # a dry river's reference may be perfect in a resample
            bounds = np.nanquantile(1 - sums[0] / sums[1], INTERVAL, method="nearest")
        low, high = np.where(np.isfinite(bounds), bounds, np.nan)
    return {"skill": 1 - own / (referred or np.nan), "skill_low": low, "skill_high": high}


@functools.lru_cache(maxsize=16)
def _block_starts(count: int, block: int) -> np.ndarray:
    """(blocks, resamples). Kept, since most gauges have the same count and drawing takes as long as summing."""
    return np.random.default_rng(0).integers(count, size=(round(count / block), RESAMPLES))
