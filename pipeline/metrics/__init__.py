"""Scores of a forecast series against an observed one. Imports no stage."""

from pipeline.metrics.bands import band_scores
from pipeline.metrics.series import NAMES, score

__all__ = ["NAMES", "band_scores", "score"]
