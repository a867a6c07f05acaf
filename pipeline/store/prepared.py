"""A basin's prepared files, as training and evaluation read them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.conf.basin import PERIOD_NAMES, Basin, PeriodName
from pipeline.conf.clock import season_steps
from pipeline.conf.runoff import CHANNELS
from pipeline.errors import InputError
from pipeline.store.graph import read_graph
from pipeline.store.index import METHOD, Index, input_fingerprints, read_index, shaping_settings
from pipeline.store.shards import read_rows
from pipeline.terrain.graph import BasinGraph

GRAPH, SHARDS, INDEX = "graph.h5", "shards", "index.h5"
_AGAIN = "run pipeline.preprocess again"


@dataclass(frozen=True)
class Prepared:
    folder: Path
    graph: BasinGraph
    index: Index

    @property
    def steps(self) -> range:
        return self.index.steps

    def read_forcing(self, name: str, steps: np.ndarray) -> np.ndarray:
        """Values (steps, nodes) for ascending steps. Opens only the shards that hold them."""
        files, rows = self.index.shards[name], steps - self.index.steps.start
        shard, row = np.divmod(rows, len(self.index.steps) // len(files))
        values = np.empty((len(steps), len(self.graph.downstream)), np.float32)
        for number in np.unique(shard):
            own = shard == number
            crc = self.index.summaries[name]["crc"][rows[own]]
            values[own] = read_rows(self.folder / SHARDS / files[number], row[own], crc)
        return values

    def issue_steps(self, basin: Basin, period: PeriodName, forcings: list[Any]) -> tuple[np.ndarray, int]:
        """As `Index.issue_steps`, but a period without any is an error."""
        if absent := [name for name in forcings if name not in self.index.shards]:
            if absent[0] in CHANNELS:
                raise InputError(
                    f"{self.folder}: has no channels of the runoff model; {_AGAIN} with basin.runoff.enabled=true, "
                    "or train with model.physics=false"
                )
            raise InputError(f"{self.folder}: has no {absent[0]}; {_AGAIN}, or give basin.forcing.{absent[0]}=null")
        steps, left_out = self.index.issue_steps(basin, period, forcings)
        if not len(steps):
            needs = f"{basin.window.past} past and {basin.window.future} future steps"
            cause = "gaps in the forcing leave" if left_out else "its length and basin.months leave"
            raise InputError(f"basin.periods.{period}: {cause} no window of {needs}")
        return steps, left_out

    def overrides(self, basin: Basin) -> dict[str, Any]:
        """The settings that these files were made with, where they differ from `basin`'s. None is the default."""
        wanted, made = shaping_settings(basin), self.index.made_with
        return {key: made.get(key) for key in sorted(wanted | made) if wanted.get(key) != made.get(key)}

    def remarks(self, basin: Basin) -> list[str]:
        if overrides := self.overrides(basin):
            return ["using files prepared with " + " ".join(f"{key}={value}" for key, value in overrides.items())]
        if self.index.method != METHOD:  # its fingerprints cannot be compared
            return []
        try:
            changed = [name for name, now in input_fingerprints(basin).items() if now != self.index.inputs[name]]
        except InputError:  # a GPU node needs no raw files
            return []
        return [f"warning: the raw files of {name} have changed; to use them, {_AGAIN}" for name in changed]

    def require_matching(self, basin: Basin) -> None:
        """Refuse settings that these files were not made for. Preprocessing's overrides need not be repeated."""
        as_filed = shaping_settings(basin) == self.index.as_filed
        for key, was in self.overrides(basin).items():
            if not as_filed or basin.was_typed(key) or key == "basin.step":
                was, now = (
                    "its default" if value is None else value for value in (was, shaping_settings(basin).get(key))
                )
                raise InputError(f"{self.folder}: was prepared with {key} as {was}, not {now}; {_AGAIN}")
        for period in PERIOD_NAMES:
            steps = season_steps(basin, period)
            if len(steps) and (steps[0] < self.index.steps.start or steps[-1] >= self.index.steps.stop):
                raise InputError(f"{self.folder}: its shards do not span basin.periods.{period}; {_AGAIN}")


def open_prepared(folder: Path) -> Prepared:
    graph, index = read_graph(folder / GRAPH), read_index(folder / SHARDS / INDEX)
    if graph.fingerprint != index.graph_fingerprint:
        raise InputError(f"{folder / GRAPH}: is not the graph that the shards were made for; {_AGAIN}")
    for path in (folder / SHARDS / name for names in index.shards.values() for name in names):
        if not path.is_file():
            raise InputError(f"{path}: no such file; {_AGAIN}")
    return Prepared(folder, graph, index)
