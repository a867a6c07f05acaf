"""Telling made-up raw files from real ones."""

from pipeline.conf.basin import Basin


def is_simulated(basin: Basin) -> bool:
    return basin.simulation is not None
