"""The raw files around an issue time, and whether they are enough for a forecast."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np

from pipeline.conf.basin import Basin
from pipeline.conf.clock import label
from pipeline.conf.load import flattened
from pipeline.errors import InputError
from pipeline.forcing.nodes import NodeForcing
from pipeline.sources.tables import open_table
from pipeline.terrain.graph import BasinGraph, Footprint
from pipeline.training.discharge import carried_forward

CARRIED_STEPS = 100_000


def require_read_alike(basin: Basin, trained: dict[str, Any]) -> None:
    """An override such as the units, given to preprocessing and forgotten since, would change every value."""
    sections = {"discharge", "forcing"}
    was = flattened({name: trained[name] for name in sections}, "basin.")
    now = flattened(basin.model_dump(mode="json", include=sections), "basin.")
    for key in was:
        meaning = key.rpartition(".")[2] in ("units", "timezone", "stamp", "nodata", "variable")
        if meaning and key in now and was[key] != now[key] and not basin.was_typed(key):
            raise InputError(
                f"{key}: was {was[key]} in training, and the basin file has {now[key]}; give one as an argument"
            )


class RecentFiles:
    def __init__(self, basin: Basin, graph: BasinGraph, footprint: Footprint, scratch: Callable[[], IO[bytes]]) -> None:
        self._basin, self._graph, self._footprint, self._scratch = basin, graph, footprint, scratch
        self._open: dict[str, NodeForcing] = {}

    def forcing(self, name: str, steps: range, needed_from: int) -> np.ndarray:
        """(steps, nodes), NaN where missing. The files must begin by step `needed_from`."""
        source = next((own for key, own in self._basin.forcing.items() if key == name), None)
        if source is None:
            raise InputError(f"basin.forcing.{name} is missing, and the run was trained with it")
        if name not in self._open:
            scratch = self._scratch()
            self._open[name] = NodeForcing(name, source, self._basin.step_s, self._graph, self._footprint, scratch)
        if (first := self._open[name].record.start) > needed_from:
            raise InputError(
                f"{source.file}: too short a history: it begins at {self._label(first)}, and this forecast needs "
                f"{name} from {self._label(needed_from)}"
            )
        return self._open[name].read(steps)[0]

    def require_whole(self, name: str, values: np.ndarray, issue_step: int) -> None:
        """`values` end with the issue time."""
        if len(missing := np.flatnonzero(np.isnan(values).any(1))):
            first, last = (self._label(issue_step + 1 - len(values) + row) for row in missing[[0, -1]])
            cause = "stale observations" if missing[-1] == len(values) - 1 else "too short a history"
            raise InputError(
                f"basin.forcing.{name}: {cause}: values are missing from {first} to {last}, and a forecast needs the "
                f"{len(values)} steps up to its issue time"
            )

    def discharge(self, steps: range, issue_step: int) -> np.ndarray:
        """(steps, gauges), NaN after the issue time. The first row holds each gauge's latest value up to it."""
        basin, ids = self._basin, self._graph.gauges.id.tolist()
        with self._scratch() as scratch:
            series = open_table(basin.discharge, ids, "discharge", basin.step_s, "basin.discharge", scratch)
            if series.steps.start > steps[1]:
                raise InputError(
                    f"{basin.discharge.file}: too short a history: it begins at {self._label(series.steps.start)}, and "
                    f"this forecast needs discharge from {self._label(steps[1])}; empty rows will do"
                )
            earlier = range(max(series.steps.start, steps.start - CARRIED_STEPS), steps.start + 1)
            flow = series.read(steps).astype(np.float32)
            if earlier and np.isnan(flow[0]).any():
                flow[0] = carried_forward(series.read(earlier), np.array(np.nan))[-1]
        flow[issue_step + 1 - steps.start :] = np.nan
        return flow

    def _label(self, step: int) -> str:
        return label(step * self._basin.step_s)
