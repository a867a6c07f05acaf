"""Making the prepared files, and only those that a change calls for."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from hpc.lock import FolderLock
from hpc.mpi import Team
from pipeline.conf.basin import PERIOD_NAMES, Basin
from pipeline.conf.clock import period_steps
from pipeline.conf.runoff import CHANNELS
from pipeline.conf.series import ForcingName
from pipeline.errors import InputError
from pipeline.files import write_csv
from pipeline.forcing.nodes import NodeForcing
from pipeline.forcing.runoff.model import WEATHER, evaporation_source
from pipeline.preparation import network
from pipeline.preparation.coverage import checked_coverage, require_record
from pipeline.preparation.data_check import checked_series, remarks_on
from pipeline.preparation.runoff import Weather, runoff_by_shard, spin_up_steps
from pipeline.preparation.staging import Staging, verified_attributes
from pipeline.sources.paths import digest
from pipeline.sources.simulated import is_simulated
from pipeline.sources.tables import open_table
from pipeline.sources.units import QUANTITIES
from pipeline.store.graph import gauge_listing, read_footprint, read_graph, write_graph
from pipeline.store.index import METHOD, Index, input_fingerprints, shaping_settings
from pipeline.store.prepared import GRAPH, Prepared
from pipeline.store.shards import read_summary, read_values, shard_steps, write_shard

LEAST_LEAD_IN_STEPS = 128


def prepare(basin: Basin, as_filed: Basin, folder: Path, team: Team, say: Callable[[str], None]) -> None:
    """Bring `folder` up to date. Later commands may then give `basin`, or its file alone (`as_filed`)."""
    staging = Staging(folder)
    with contextlib.ExitStack() as held:
        lock = team.alone(lambda: held.enter_context(FolderLock(folder)))
        try:
            inputs = team.from_first(lambda: input_fingerprints(basin))
            graph_file = team.from_first(lambda: _graph(basin, inputs["graph"], staging, say))
            job = team.everyone(lambda: _Preparation(basin, inputs, graph_file, staging, team, say))
            discharge = team.from_first(job.discharge)
            for name in basin.forcing:
                job.forcing(name)
            # Before the runoff model, so that bad input is told at once.
            checks = team.alone(lambda: job.checks(job.prepared(discharge, as_filed)))
            if basin.runoff.enabled:
                job.runoff()

            def finish() -> None:
                assert lock is not None and checks is not None
                prepared, (coverage, series) = job.prepared(discharge, as_filed), checks
                lock.confirm()
                staging.commit(prepared, graph_file)
                write_csv(folder / "data_check.csv", series.assign(data="simulated") if is_simulated(basin) else series)
                network.write_missing(basin, folder, job.graph)
                listings = [
                    table.to_string(index=False, na_rep="") for table in (gauge_listing(job.graph.gauges), series)
                ]
                say("\n\n".join(["", *listings, coverage.to_string(), *remarks_on(series, prepared)])[1:] + "\n")

            team.alone(finish)
        except InputError:
            team.alone(staging.discard)
            raise


def _graph(basin: Basin, inputs: str, staging: Staging, say: Callable[[str], None]) -> Path:
    staging.path.mkdir(exist_ok=True)
    for path in (staging.folder / GRAPH, staging.path / GRAPH):
        # An earlier version's graph lacks the rivers. Made again it has the same fingerprint, so the shards stay.
        if (verified_attributes(path) or {}).get("inputs") == inputs and len(read_graph(path).rivers.node):
            say("graph: up to date")
            return path
    from pipeline.terrain.build import build_graph  # pysheds takes seconds to import
    from pipeline.terrain.check import DisagreementError

    try:
        graph, footprint = build_graph(basin.terrain, basin.gauges, basin.dams, say)
    except DisagreementError as error:
        picture = network.write_failed(basin, staging.folder, error.graph, error.footprint, error.left_out)
        raise InputError(f"{error}\nLook at {picture}, or open {network.LAYERS} beside it in QGIS.") from None
    write_graph(staging.path / GRAPH, graph, footprint, inputs, is_simulated(basin))
    say(f"graph: {len(graph.downstream)} nodes, {len(graph.gauges.id)} gauges, {graph.area_km2.sum():,.1f} km2")
    return staging.path / GRAPH


def _spans(basin: Basin, size: int) -> list[range]:
    """Whole shards, anchored to the calendar so that other periods reuse them."""
    periods = [period_steps(basin, name) for name in PERIOD_NAMES]
    first = min(period.start for period in periods) - max(basin.window.past, LEAST_LEAD_IN_STEPS)
    return [range(at, at + size) for at in range(first // size * size, max(period.stop for period in periods), size)]


class _Preparation:
    def __init__(
        self,
        basin: Basin,
        inputs: dict[str, str],
        graph_file: Path,
        staging: Staging,
        team: Team,
        say: Callable[[str], None],
    ) -> None:
        self.basin, self.inputs, self.staging, self.team, self.say = basin, inputs, staging, team, say
        self.graph_file, self.graph = graph_file, read_graph(graph_file)
        self.spans = _spans(basin, shard_steps(len(self.graph.downstream)))
        self.steps = range(self.spans[0].start, self.spans[-1].stop)
        self.shards: dict[str, list[str]] = {}
        self.rain_stations: np.ndarray | None = None

    def discharge(self) -> np.ndarray:
        if (index := self._unchanged("discharge")) and index.steps == self.steps:
            self.say("discharge: up to date")
            return index.discharge
        ids, steps = self.graph.gauges.id.tolist(), self.steps
        with tempfile.TemporaryFile(dir=self.staging.path) as scratch:
            series = open_table(self.basin.discharge, ids, "discharge", self.basin.step_s, "basin.discharge", scratch)
            pieces = [series.read(steps[at : at + 4096]).astype(np.float32) for at in range(0, len(steps), 4096)]
        self.say("discharge: read")
        return np.concatenate(pieces)

    def forcing(self, name: ForcingName) -> None:
        """Write the shards that are not there yet, shared out among the ranks."""
        started, source, step_s = time.perf_counter(), self.basin.forcing[name], self.basin.step_s
        spans = dict(zip(self._name_shards(name, self.inputs[name]), self.spans, strict=True))

        def write_own_share() -> int:
            own = list(spans)[self.team.rank :: self.team.size]  # in turn, since seasons leave some shards empty
            due, keeps_stations = list(filter(self.staging.lacks, own)), name == "rain" and self.team.rank == 0
            if keeps_stations and (index := self._unchanged(name)):
                self.rain_stations = index.rain_stations
            if due or (keeps_stations and self.rain_stations is None):
                with tempfile.TemporaryFile(dir=self.staging.path) as scratch:
                    forcing = NodeForcing(name, source, step_s, self.graph, read_footprint(self.graph_file), scratch)
                    require_record(self.basin, source, forcing.record)
                    if keeps_stations:
                        self.rain_stations = (self.graph.catchment_weights() @ forcing.shares).astype(np.float32)
                    for file in due:
                        path, units = self.staging.path / file, QUANTITIES[name].units
                        write_shard(path, spans[file], step_s, units, *forcing.read(spans[file]), forcing.record)
            return len(due)

        self._report(name, sum(self.team.gathered(write_own_share)), len(spans), started)

    def runoff(self) -> None:
        started, basin, team, year = time.perf_counter(), self.basin, self.team, spin_up_steps(self.basin)
        weather = {name: self.shards[name] for name in WEATHER if name in self.shards}
        key = digest([files[0] for files in weather.values()], basin.runoff.model_dump(), year.start, year.stop)
        by_span = list(zip(*(self._name_shards(channel, key) for channel in CHANNELS), strict=True))
        own = [file for files in by_span for file in files][team.rank :: team.size]
        due = set(team.everyone(lambda: list(filter(self.staging.lacks, own))))

        def read(number: int) -> dict[str, np.ndarray]:
            return {name: read_values(self.staging.shard(files[number])) for name, files in weather.items()}

        def write(span: range, files: tuple[str, ...], channels: Weather, assumed: np.ndarray, state: Weather) -> None:
            for file, name in zip(files, CHANNELS, strict=True):
                if file in due:
                    path, kept = self.staging.path / file, state if name == "storage" else None
                    write_shard(path, span, basin.step_s, "mm", channels[name], assumed, self.steps, kept)

        if written := sum(team.gathered(lambda: len(due))):
            first = team.from_first(lambda: self.steps[self._summary("rain")["complete"].argmax()])
            results = runoff_by_shard(basin, self.graph, self.spans, first, read, team)
            for span, files, result in zip(self.spans, by_span, results, strict=True):
                team.everyone(functools.partial(write, span, files, *result))
        self._report("runoff model", written, len(by_span) * len(CHANNELS), started)
        self.say(f"runoff model: evaporation is from {evaporation_source(basin.runoff, weather, basin.step_s)}")

    def prepared(self, discharge: np.ndarray, as_filed: Basin) -> Prepared:
        index = Index(
            self.steps,
            self.basin.step_s,
            discharge,
            self.shards,
            {name: self._summary(name) for name in self.shards},
            self.graph.fingerprint,
            self.inputs,
            [shaping_settings(self.basin), shaping_settings(as_filed)],
            is_simulated(self.basin),
            self.rain_stations,
            METHOD,
        )
        return Prepared(self.staging.folder, self.graph, index)

    def checks(self, prepared: Prepared) -> tuple[pd.DataFrame, pd.DataFrame]:
        for name, source in self.basin.forcing.items():
            require_record(self.basin, source, read_summary(self.staging.shard(self.shards[name][0]))[1])
        coverage, weights = checked_coverage(self.basin, prepared), self.graph.catchment_weights().T
        rain = np.concatenate([read_values(self.staging.shard(file)) @ weights for file in self.shards["rain"]])
        return coverage, checked_series(self.basin, prepared, rain)

    def _unchanged(self, name: str) -> Index | None:
        """The earlier index, if it was made from the same series and graph."""
        index = self.staging.earlier_index()
        same = index and (index.inputs[name], index.graph_fingerprint) == (self.inputs[name], self.graph.fingerprint)
        return index if same else None

    def _name_shards(self, name: str, inputs: str) -> list[str]:
        key = digest(inputs, self.graph.fingerprint)
        self.shards[name] = [f"{name}-{span.start:09d}-{key}.h5" for span in self.spans]
        return self.shards[name]

    def _summary(self, name: str) -> np.ndarray:
        return np.concatenate([read_summary(self.staging.shard(file))[0] for file in self.shards[name]])

    def _report(self, name: str, written: int, total: int, started: float) -> None:
        seconds = time.perf_counter() - started
        self.say(f"{name}: wrote {written} of {total} shards in {seconds:.1f} s" if written else f"{name}: up to date")
