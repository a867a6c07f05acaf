"""Scores of a forecast as a flood warning."""

import numpy as np


def flood_scores(seen: np.ndarray, said: np.ndarray, flood_m3s: float) -> dict[str, float]:
    """From the contingency table of steps above the threshold (Wilks, Statistical Methods in the Atmospheric Sciences).

    hit_rate: the share of flood steps that were forecast. false_alarm_ratio: the share of warnings without a flood.
    """
    flood, warned = seen > flood_m3s, said > flood_m3s
    return {
        "hit_rate": warned[flood].mean() if flood.any() else np.nan,
        "false_alarm_ratio": (~flood[warned]).mean() if warned.any() else np.nan,
    }
