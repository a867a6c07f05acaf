"""Making the prepared files, and only those that a change calls for."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from hpc.errors import ExplainedError
from hpc.lock import FolderLock
from hpc.mpi import Team
from pipeline.conf.basin import Basin
from pipeline.files import write_csv
from pipeline.preparation import network
from pipeline.preparation.coverage import checked_coverage
from pipeline.preparation.data_check import DataCheck, check_data, remarks_on
from pipeline.preparation.graph import current_graph_file
from pipeline.preparation.series import SeriesWriter
from pipeline.preparation.staging import Staging
from pipeline.store.basin import prepared_text
from pipeline.store.graph import gauge_listing
from pipeline.store.index import input_fingerprints

MOST_PRINTED_ROWS = 50


def prepare(basin: Basin, typed: dict[str, str], folder: Path, team: Team, say: Callable[[str], None]) -> None:
    """Bring `folder` up to date. `typed` holds the text of each of the command's arguments, by key."""
    staging = Staging(folder)
    with contextlib.ExitStack() as held:
        lock = team.alone(lambda: held.enter_context(FolderLock(folder)))
        try:
            inputs = team.from_first(lambda: input_fingerprints(basin))
            graph_file = team.from_first(lambda: current_graph_file(basin, inputs, staging, say))
            writer = team.everyone(lambda: SeriesWriter(basin, inputs, graph_file, staging, team, say))
            discharge = team.from_first(writer.read_discharge)
            for name in basin.channels:
                writer.write_channel(name)
            # Before the runoff model, so that bad input is told at once.
            checks = team.alone(lambda: _checks(basin, writer, discharge))
            if basin.runoff.enabled:
                writer.write_runoff()

            def finish() -> None:
                assert lock is not None and checks is not None
                coverage, check = checks
                prepared = writer.prepared(discharge, check.odd_gauges)
                lock.confirm()
                staging.commit(prepared, graph_file, prepared_text(basin, typed))
                series = check.series.assign(data="simulated") if prepared.index.simulated else check.series
                write_csv(folder / "data_check.csv", series)
                network.write_missing(basin, folder, writer.graph)
                gauges = _listing(gauge_listing(writer.graph.gauges), folder / "gauges.csv")
                tables = [gauges, _listing(check.series, folder / "data_check.csv"), coverage.to_string()]
                say("\n" + "\n\n".join([*tables, *remarks_on(check, prepared)]) + "\n")

            team.alone(finish)
        except ExplainedError:
            if team.rank == 0:
                staging.discard()
            raise


def _checks(basin: Basin, writer: SeriesWriter, discharge: np.ndarray) -> tuple[pd.DataFrame, DataCheck]:
    prepared = writer.prepared(discharge, odd_gauges={})
    coverage = checked_coverage(basin, prepared, writer.values)
    weights = writer.graph.catchment_weights().T
    rain_mm = _by_gauge(writer, "rain", weights)
    inflow_m3s = np.zeros_like(rain_mm)
    for name in basin.inflows:
        inflow_m3s += _by_gauge(writer, name, (weights > 0).astype(float))
    return coverage, check_data(basin, prepared, rain_mm, inflow_m3s)


def _by_gauge(writer: SeriesWriter, name: str, weights: np.ndarray) -> np.ndarray:
    """(steps, gauges): a channel times `weights` (nodes, gauges). A missing node spoils only the gauges below it."""
    pieces = []
    for values in writer.values(name):
        totals = np.nan_to_num(values) @ weights
        totals[np.isnan(values) @ weights > 0] = np.nan
        pieces.append(totals)
    return np.concatenate(pieces)


def _listing(table: pd.DataFrame, path: Path) -> str:
    text = table.head(MOST_PRINTED_ROWS).to_string(index=False, na_rep="")
    more = len(table) - MOST_PRINTED_ROWS
    return f"{text}\nand {more} more in {path}" if more > 0 else text
