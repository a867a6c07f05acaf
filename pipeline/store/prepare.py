"""Making the prepared files. New ones gather in a staging folder, and replace the old only when all are good."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from hpc.lock import FolderLock
from hpc.mpi import Team
from pipeline.conf.basin import PERIOD_NAMES, Basin
from pipeline.conf.clock import period_steps
from pipeline.conf.series import Forcing, ForcingName
from pipeline.errors import InputError
from pipeline.files import remove_partials, write_csv
from pipeline.forcing.nodes import NodeForcing
from pipeline.sources.paths import digest
from pipeline.sources.simulated import is_simulated
from pipeline.sources.tables import open_table
from pipeline.sources.units import QUANTITIES
from pipeline.store import hdf5
from pipeline.store.coverage import checked_coverage, require_record
from pipeline.store.graph import gauge_listing, read_footprint, read_graph, write_graph
from pipeline.store.index import Index, description, input_fingerprints, read_index, shaping_settings, write_index
from pipeline.store.prepared import GRAPH, INDEX, SHARDS, Prepared
from pipeline.store.shards import read_summary, shard_steps, write_shard
from pipeline.terrain.graph import BasinGraph

LEAST_LEAD_IN_STEPS = 128
T = TypeVar("T")


def prepare(basin: Basin, as_filed: Basin, folder: Path, team: Team, say: Callable[[str], None]) -> None:
    """Bring `folder` up to date. Later commands may then give `basin`, or its file alone (`as_filed`)."""
    job = _Preparation(basin, folder, team, say)
    with contextlib.ExitStack() as held:
        lock = team.alone(lambda: held.enter_context(FolderLock(folder)))
        try:
            inputs = team.from_first(lambda: input_fingerprints(basin))
            graph_file = team.from_first(lambda: job.graph(inputs["graph"]))
            graph = team.everyone(lambda: read_graph(graph_file))
            steps = _span(basin, shard_steps(len(graph.downstream)))
            discharge = team.from_first(lambda: job.discharge(graph, steps, inputs["discharge"]))
            shards: dict[str, list[str]] = {
                name: job.forcing(name, inputs[name], graph_file, steps) for name in basin.forcing
            }

            def finish() -> None:
                summaries: dict[str, np.ndarray] = {
                    name: job.summary(source, shards[name]) for name, source in basin.forcing.items()
                }
                settings = [shaping_settings(basin), shaping_settings(as_filed)]
                index = Index(
                    steps,
                    basin.step_s,
                    discharge,
                    shards,
                    summaries,
                    graph.fingerprint,
                    inputs,
                    settings,
                    is_simulated(basin),
                )
                prepared = Prepared(folder, graph, index)
                coverage = checked_coverage(basin, prepared)
                assert lock is not None
                lock.confirm()
                job.commit(prepared, graph_file)
                say(f"\n{gauge_listing(graph.gauges).to_string(index=False, na_rep='')}\n\n{coverage.to_string()}\n")

            team.alone(finish)
        except InputError:
            team.alone(job.discard)
            raise


def _span(basin: Basin, size: int) -> range:
    """Whole shards, anchored to the calendar so that other periods reuse them."""
    periods = [period_steps(basin, name) for name in PERIOD_NAMES]
    first = min(period.start for period in periods) - max(basin.window.past, LEAST_LEAD_IN_STEPS)
    return range(first // size * size, -(-max(period.stop for period in periods) // size) * size)


def _if_readable(read: Callable[[Path], T], path: Path) -> T | None:
    """A missing or damaged file is simply made again."""
    try:
        return read(path)
    except hdf5.NewerFormatError:
        raise
    except InputError:
        return None


def _verified_attributes(path: Path) -> dict[str, object]:
    def verify(_: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            item[()]  # reading checks the stored checksums

    with hdf5.read(path) as file:
        file.visititems(verify)
        return dict(file.attrs)


class _Preparation:
    def __init__(self, basin: Basin, folder: Path, team: Team, say: Callable[[str], None]) -> None:
        self.basin, self.folder, self.team, self.say = basin, folder, team, say
        self.staging = folder / ".staging"

    def graph(self, inputs: str) -> Path:
        self.staging.mkdir(exist_ok=True)
        for path in (self.folder / GRAPH, self.staging / GRAPH):
            if (_if_readable(_verified_attributes, path) or {}).get("inputs") == inputs:
                self.say("graph: up to date")
                return path
        from pipeline.terrain.build import build_graph  # pysheds takes seconds to import

        graph, footprint = build_graph(self.basin.terrain, self.basin.gauges, self.basin.dams, self.say)
        write_graph(self.staging / GRAPH, graph, footprint, inputs, is_simulated(self.basin))
        self.say(
            f"graph: {len(graph.downstream)} nodes, {len(graph.gauges.id)} gauges, {graph.area_km2.sum():,.1f} km2"
        )
        return self.staging / GRAPH

    def discharge(self, graph: BasinGraph, steps: range, inputs: str) -> np.ndarray:
        index = _if_readable(read_index, self.folder / SHARDS / INDEX)
        ids = graph.gauges.id.tolist()
        if index and (index.inputs["discharge"], index.graph_fingerprint, index.steps) == (
            inputs,
            graph.fingerprint,
            steps,
        ):
            self.say("discharge: up to date")
            return index.discharge
        with tempfile.TemporaryFile(dir=self.staging) as scratch:
            series = open_table(self.basin.discharge, ids, "discharge", self.basin.step_s, "basin.discharge", scratch)
            pieces = [series.read(steps[at : at + 4096]).astype(np.float32) for at in range(0, len(steps), 4096)]
        self.say("discharge: read")
        return np.concatenate(pieces)

    def forcing(self, name: ForcingName, inputs: str, graph_file: Path, steps: range) -> list[str]:
        """Write the shards that are not there yet, shared out among the ranks. Returns the names of all."""
        started, graph = time.perf_counter(), read_graph(graph_file)
        size, key = shard_steps(len(graph.downstream)), digest(inputs, graph.fingerprint)
        spans = {f"{name}-{first:09d}-{key}.h5": range(first, first + size) for first in steps[::size]}

        def write_own_share() -> int:
            own = list(spans)[self.team.rank :: self.team.size]  # in turn, since seasons leave some shards empty
            due = [file for file in own if _if_readable(_verified_attributes, self._shard(file)) is None]
            if due:
                with tempfile.TemporaryFile(dir=self.staging) as scratch:
                    source, step_s = self.basin.forcing[name], self.basin.step_s
                    forcing = NodeForcing(name, source, step_s, graph, read_footprint(graph_file), scratch)
                    require_record(self.basin, source, forcing.record)
                    for file in due:
                        values, filled = forcing.read(spans[file])
                        units = QUANTITIES[name].units
                        write_shard(self.staging / file, spans[file], step_s, units, values, filled, forcing.record)
            return len(due)

        written, seconds = sum(self.team.gathered(write_own_share)), time.perf_counter() - started
        self.say(
            f"{name}: wrote {written} of {len(spans)} shards in {seconds:.1f} s" if written else f"{name}: up to date"
        )
        return list(spans)

    def summary(self, source: Forcing, files: list[str]) -> np.ndarray:
        summaries, records = zip(*(read_summary(self._shard(file)) for file in files), strict=True)
        require_record(self.basin, source, records[0])
        return np.concatenate(summaries)

    def commit(self, prepared: Prepared, graph_file: Path) -> None:
        shards = self.folder / SHARDS
        shards.mkdir(exist_ok=True)
        listed = {file for files in prepared.index.shards.values() for file in files}
        for file in listed:
            self._shard(file).replace(shards / file)
        if graph_file != self.folder / GRAPH or not (self.folder / "gauges.csv").exists():
            listing = gauge_listing(prepared.graph.gauges)
            write_csv(
                self.folder / "gauges.csv", listing.assign(data="simulated") if prepared.index.simulated else listing
            )
            graph_file.replace(self.folder / GRAPH)
        before = _if_readable(read_index, shards / INDEX)
        if before is None or description(before) != description(prepared.index):
            write_index(shards / INDEX, prepared.index)
        for path in shards.glob(f"*-*-{'?' * 16}.h5"):
            if path.name not in listed:
                path.unlink()
        for folder in (self.folder, shards):
            remove_partials(folder)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _shard(self, file: str) -> Path:
        return self.staging / file if (self.staging / file).exists() else self.folder / SHARDS / file
