"""The raw files around an issue time, and whether they are enough for a forecast."""

import contextlib
from collections.abc import Sequence

import numpy as np

from pipeline.conf.basin import DAY_S, Basin
from pipeline.conf.clock import label
from pipeline.conf.load import flattened
from pipeline.data.discharge import carried_forward
from pipeline.data.layout import Layout, holes
from pipeline.errors import InputError
from pipeline.files import scratch_file
from pipeline.forcing.discharge import has_record, open_discharge
from pipeline.forcing.gaps import INTERPOLATED
from pipeline.forcing.inflows import NodeInflow
from pipeline.forcing.nodes import NodeForcing, open_channel
from pipeline.forcing.screen import RECENT_RAIN_H, catchment_supply, impossible_readings
from pipeline.forcing.shifts import described, find_shifts
from pipeline.preparation.record import way_on
from pipeline.sources.ids import listed
from pipeline.terrain.graph import BasinGraph, Footprint

# The screen judges a reading by those before it, so it starts this long before the steps that the model reads.
SCREENED_DAYS = 30
# How far back to look for a silent gauge's latest value.
CARRIED_STEPS = 100_000
# The keys of a series that say what its numbers mean.
_MEANING = (
    *("units", "overrule_units", "nodata", "keep", "variable"),
    *("timezone", "stamp", "daily_stamp", "aggregate", "accumulated", "bucket_hours", "restart_hour", "total_hours"),
)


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
        self, basin: Basin, graph: BasinGraph, footprint: Footprint | None, issue_step: int, stack: contextlib.ExitStack
    ) -> None:
        """The files can be read until `stack` closes."""
        self._basin = basin
        self._graph = graph
        self._footprint = footprint
        self._issue_step = issue_step
        self._stack = stack
        self._channels: dict[str, NodeForcing | NodeInflow] = {}

    def forcing(self, name: str, steps: range, needed_from: int) -> np.ndarray:
        """(steps, nodes), NaN where missing. The files must begin by step `needed_from`."""
        if name not in self._basin.channels:
            raise InputError(f"the basin file no longer has {name}, and the run was trained with it")
        first = self._channel(name).record.start
        if first > needed_from:
            raise InputError(
                f"{self._basin.channels[name].file}: too short a history: it begins at "
                f"{self._label(first)}, and this forecast needs {name} from {self._label(needed_from)}"
            )
        return self._read(name, steps)

    def _channel(self, name: str) -> NodeForcing | NodeInflow:
        if name not in self._channels:
            scratch = self._stack.enter_context(scratch_file(self._basin.channels[name].file))
            self._channels[name] = open_channel(self._basin, name, self._graph, self._footprint, scratch)
        return self._channels[name]

    def _read(self, name: str, steps: range) -> np.ndarray:
        values, filled = self._channel(name).read(steps)
        if self._issue_step in steps:  # a gap that is still open then has no end to interpolate to
            backwards = slice(self._issue_step - steps.start, None, -1)
            values[backwards][np.logical_and.accumulate(filled[backwards] == INTERPOLATED)] = np.nan
        return values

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

    def discharge(self, steps: range, hidden: Sequence[str], notes: list[str]) -> np.ndarray:
        """(steps, gauges), screened, and NaN after the issue time. The first row holds each gauge's latest value."""
        basin = self._basin
        if basin.discharge is None or not has_record(basin, self._graph):
            return np.full((len(steps), len(self._graph.gauges.id)), np.nan, np.float32)
        with scratch_file(basin.discharge.file) as scratch:
            series = open_discharge(basin, self._graph, scratch, is_live=True)
            is_silent = np.isnan(series.read(steps[:1])).any()
            earlier = CARRIED_STEPS if is_silent else SCREENED_DAYS * DAY_S // basin.step_s
            first = min(steps.start, max(series.steps.start, steps.start - earlier))
            past = series.stored(range(first, self._issue_step + 1))
        past[self._impossible(past, steps.start, hidden, notes)] = np.nan
        row = steps.start - first
        past[row] = carried_forward(past[: row + 1], np.nan)[-1]
        ahead = np.full((steps.stop - self._issue_step - 1, past.shape[1]), np.nan, np.float32)
        return np.concatenate([past[row:], ahead])

    def _impossible(self, past: np.ndarray, first_read: int, hidden: Sequence[str], notes: list[str]) -> np.ndarray:
        """Screen `past`, which ends with the issue time. A shift in the steps that the model reads is an error."""
        basin, ids = self._basin, self._graph.gauges.id
        first = self._issue_step + 1 - len(past)
        # Grids are slow to read, so earlier rain counts as unknown.
        wet = range(max(first, first_read - RECENT_RAIN_H * 3600 // basin.step_s), self._issue_step + 1)
        supply = catchment_supply(basin, self._graph, lambda name: [self._read(name, wet)]).padded(wet.start - first)
        is_impossible = impossible_readings(basin, self._graph, past, supply)
        for shift in find_shifts(basin, self._graph, past, is_impossible, supply):
            gauge_id = ids[shift.gauge]
            if first + shift.row > first_read and gauge_id not in hidden:
                raise InputError(
                    f"{basin.discharge_file}: at {self._label(first + shift.row)}, the flow at {gauge_id} "
                    f"{described(shift.factor)}. Give all of it in one unit, or list the gauge in evaluate.hide. "
                    f"If the shift is real, {way_on('shifts', [gauge_id])}."
                )
        readings = [
            f"{ids[gauge]} at {self._label(first + row)} ({past[row, gauge]:.7g} m3/s)"
            for row, gauge in np.argwhere(is_impossible)[::-1]
            if first + row > first_read
        ]
        if readings:
            notes.append(f"Impossible, so set aside as missing: {listed(readings)}.")
        return is_impossible

    def _label(self, step: int) -> str:
        return label(step * self._basin.step_s)
