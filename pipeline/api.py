"""Thalweg from a notebook. Arguments are those of the command line; bad ones raise `InputError`."""

import signal
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

from hpc.signals import STOP_SIGNALS
from pipeline.cli import settings_of
from pipeline.conf.settings import Settings
from pipeline.console import command_module, settings_class
from pipeline.errors import InputError, reading
from pipeline.store.graph import read_graph
from pipeline.store.prepared import GRAPH
from pipeline.terrain.graph import BasinGraph

__all__ = ["InputError", "Results", "results", "run"]


@dataclass(frozen=True)
class Results:
    folder: Path
    graph: BasinGraph
    history: pd.DataFrame
    scores: pd.DataFrame  # by gauge and lead
    forecasts: xr.Dataset
    stitched: xr.Dataset  # with the observations


def run(command: str, *arguments: str) -> None:
    """Run a command in this process, as in `run("train", "basin=demo", "train.epochs=2")`."""
    module = command_module(command)
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        module.main(settings_of(settings_class(module), arguments), list(arguments))
    finally:  # training listens for signals, which the notebook must get back
        for number, handler in handlers.items():
            signal.signal(number, handler)


def results(*arguments: str) -> Results:
    """What `evaluate` wrote for these arguments."""
    settings = settings_of(Settings, arguments).with_trained_run()
    folder = settings.run_folder / settings.evaluate.subfolder
    with reading(folder / "scores.csv", "a run's results", ValueError):
        scores = pd.read_csv(folder / "scores.csv")
        forecasts, stitched = (xr.load_dataset(folder / f"{name}.nc") for name in ("forecasts", "stitched"))
        history = pd.read_csv(settings.run_folder / "history.csv", index_col="epoch")
    # The table's own ids have been made safe for spreadsheets.
    scores.index = pd.MultiIndex.from_product([forecasts.indexes["gauge"], forecasts.indexes["lead"]])
    graph = read_graph(settings.basin_folder / GRAPH)
    return Results(folder, graph, history, scores.drop(columns=["gauge", "lead"]), forecasts, stitched)
