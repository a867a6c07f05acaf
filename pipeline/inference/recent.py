"""The raw files around an issue time, and whether they are enough for a forecast."""

import functools
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np

from pipeline.conf.basin import Basin
from pipeline.conf.clock import label
from pipeline.conf.load import flattened
from pipeline.data.discharge import carried_forward
from pipeline.data.layout import Layout, holes
from pipeline.errors import InputError
from pipeline.forcing.discharge import open_discharge
from pipeline.forcing.nodes import open_channel
from pipeline.terrain.graph import BasinGraph, Footprint

# How far back to look for a silent gauge's latest value.
CARRIED_STEPS = 100_000
# The keys of a series that say what its numbers mean.
_MEANING = ("units", "timezone", "stamp", "nodata", "variable")


def require_read_alike(basin: Basin, trained_on: Basin, typed_keys: Sequence[str]) -> None:
    """Other units than in training would change every value, unless this command says that its files have them."""
    sections = {"discharge", "forcing", "inflows"}
    was, now = (flattened(own.model_dump(mode="json", include=sections), "basin.") for own in (trained_on, basin))
    typed = tuple(f"{key}." for key in typed_keys if key != "basin")
    for key in was.keys() & now.keys():
        if key.rpartition(".")[2] in _MEANING and was[key] != now[key] and not f"{key}.".startswith(typed):
            raise InputError(
                f"{key}: was {was[key]} in training, and is now {now[key]}. If the new files really differ, give it "
                "as an argument; if it was wrong in training, train again"
            )


class RecentFiles:
    def __init__(
        self, basin: Basin, graph: BasinGraph, footprint: Footprint | None, scratch: Callable[[], IO[bytes]]
    ) -> None:
        self._basin = basin
        self._graph = graph
        self._scratch = scratch
        self._open = functools.cache(lambda name: open_channel(basin, name, graph, footprint, scratch()))

    def forcing(self, name: str, steps: range, needed_from: int) -> np.ndarray:
        """(steps, nodes), NaN where missing. The files must begin by step `needed_from`."""
        if name not in self._basin.channels:
            raise InputError(f"the basin file no longer has {name}, and the run was trained with it")
        channel = self._open(name)
        if channel.record.start > needed_from:
            raise InputError(
                f"{self._basin.channels[name].file}: too short a history: it begins at "
                f"{self._label(channel.record.start)}, and this forecast needs {name} from {self._label(needed_from)}"
            )
        return channel.read(steps)[0]

    def require_whole(self, name: str, values: np.ndarray, issue_step: int, window: int, layout: Layout) -> None:
        """`values` end with the issue time. The last `window` must be whole, and the model may read past no hole."""
        complete = ~np.isnan(values).any(1)
        steps = np.arange(issue_step + 1 - len(values), issue_step + 1)
        first_read = int(layout.first_step(layout.sample_of(np.array(issue_step))))
        in_window = ~complete & (steps > issue_step - window)
        missing = steps[(steps >= first_read) & (in_window | holes(complete, layout))]
        if len(missing):
            cause = "stale observations" if missing[-1] == issue_step else "a gap"
            section = "inflows" if name in self._basin.inflows else "forcing"
            raise InputError(
                f"basin.{section}.{name}: {cause}: values are missing from {self._label(missing[0])} to "
                f"{self._label(missing[-1])}, and this forecast reads them from {self._label(first_read)} on"
            )

    def discharge(self, steps: range, issue_step: int) -> np.ndarray:
        """(steps, gauges), NaN after the issue time. The first row holds each gauge's latest value up to it."""
        basin = self._basin
        with self._scratch() as scratch:
            series = open_discharge(basin, self._graph, scratch)
            if series.steps.start > steps[1]:
                raise InputError(
                    f"{basin.discharge.file}: too short a history: it begins at {self._label(series.steps.start)}, and "
                    f"this forecast needs discharge from {self._label(steps[1])}; empty rows will do"
                )
            earlier = range(max(series.steps.start, steps.start - CARRIED_STEPS), steps.start + 1)
            flow = series.read(steps).astype(np.float32)
            if earlier and np.isnan(flow[0]).any():
                flow[0] = carried_forward(series.read(earlier), np.nan)[-1]
        flow[issue_step + 1 - steps.start :] = np.nan
        return flow

    def _label(self, step: int) -> str:
        return label(step * self._basin.step_s)
