"""The runoff model's shards. Its state passes from each to the next, so ranks share out nodes and not time."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from hpc.mpi import Team
from hpc.ranks import share
from pipeline.conf.basin import DAY_S, Basin
from pipeline.conf.clock import period_steps
from pipeline.conf.runoff import CHANNELS, Runoff
from pipeline.forcing.runoff.model import WEATHER, RunoffModel, State
from pipeline.store.prepared import SHARDS, Prepared
from pipeline.store.shards import read_state
from pipeline.terrain.graph import BasinGraph

Weather = dict[str, np.ndarray]


def spin_up_steps(basin: Basin) -> range:
    """The training period's first year. With a later one, a forecast would depend on weather after it."""
    return period_steps(basin, "train")[: 365 * DAY_S // basin.step_s]


def runoff_by_shard(
    basin: Basin, graph: BasinGraph, spans: list[range], first: int, read: Callable[[int], Weather], team: Team
) -> Iterator[tuple[Weather, np.ndarray, Weather]]:
    """Each span's channels, default mask and first state, on every rank.

    `read` takes a span's number. The rain begins at step `first`.
    """
    own = share(len(graph.downstream), team.rank, team.size)
    nodes, size = slice(own.start, own.stop), len(spans[0])
    model = RunoffModel(basin.runoff, basin.step_s, graph.lon[nodes], graph.lat[nodes])
    read = functools.lru_cache(2)(read)

    def run(steps: np.ndarray) -> tuple[Weather, np.ndarray]:
        number, rows = np.divmod(steps - spans[0].start, size)
        channels, assumed = model.run(steps, {name: values[rows, nodes] for name, values in read(number[0]).items()})
        return {name: values.astype(np.float32) for name, values in channels.items()}, assumed

    def spin_up() -> None:
        year, length = spin_up_steps(basin), round(basin.runoff.spin_up_years * 365 * DAY_S / basin.step_s)
        steps = year.start + (np.arange(first - length, first) - year.start) % len(year)  # ends in first's season
        for piece in np.split(steps, np.flatnonzero(np.diff((steps - spans[0].start) // size)) + 1):
            for at in range(0, len(piece), size):
                run(piece[at : at + size])

    team.everyone(spin_up)
    for span in spans:
        states = team.gathered(lambda: vars(model.state))
        state = {name: np.concatenate([own[name] for own in states]) for name in states[0]}
        parts, assumed = zip(*team.gathered(functools.partial(run, np.array(span))), strict=True)
        yield {name: np.hstack([part[name] for part in parts]) for name in CHANNELS}, np.hstack(assumed), state


class Replay:
    """The runoff model at any step of the shards, from the state that each shard of storage starts with."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, graph, index = prepared, prepared.graph, prepared.index
        made_with = {key.split(".")[2]: v for key, v in index.made_with.items() if key.startswith("basin.runoff.")}
        self.model, self._next = RunoffModel(Runoff(**made_with), index.step_s, graph.lon, graph.lat), index.steps.stop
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
