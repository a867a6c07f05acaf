"""The runoff model's state at any step of the shards."""

import numpy as np

from pipeline.conf.runoff import WEATHER, Runoff
from pipeline.forcing.runoff.model import RunoffModel, State
from pipeline.store.layout import SHARDS
from pipeline.store.prepared import Prepared
from pipeline.store.shards import read_state

Weather = dict[str, np.ndarray]


class Replay:
    """The runoff model at any step of the shards, from the state that each shard of storage starts with."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        graph, index = prepared.graph, prepared.index
        prefix = "basin.runoff."
        stated = {key.removeprefix(prefix): value for key, value in index.settings.items() if key.startswith(prefix)}
        self.model = RunoffModel(Runoff(**stated), index.step_s, graph.lon, graph.lat)
        self._next = index.steps.stop  # the step that the model is about to take
        self._weather: Weather = {}

    def after(self, step: int) -> RunoffModel:
        """Quickest for ascending steps. The next call changes the model."""
        prepared, files = self._prepared, self._prepared.index.shards["storage"]
        size = len(prepared.steps) // len(files)
        start = step - (step - prepared.steps.start) % size
        if not start < self._next <= step + 1:
            state = read_state(prepared.folder / SHARDS / files[(start - prepared.steps.start) // size])
            self.model.state, self._next, steps = State(**state), start, np.arange(start, start + size)
            self._weather = {
                name: prepared.read_forcing(name, steps) for name in WEATHER if name in prepared.index.shards
            }
        if len(steps := np.arange(self._next, step + 1)):
            self.model.run(steps, {name: values[steps - start] for name, values in self._weather.items()})
        self._next = step + 1
        return self.model
