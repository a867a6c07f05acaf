"""Scores of a forecast series against an observed one. Imports no stage."""

from pipeline.metrics.series import NAMES, score

__all__ = ["NAMES", "score"]
