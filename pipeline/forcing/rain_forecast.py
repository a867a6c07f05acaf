"""Rain forecasts, area-weighted onto the graph's nodes and cut into the basin's steps."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.clock import label
from pipeline.conf.rain_forecast import RainForecast
from pipeline.conf.series import Source
from pipeline.errors import InputError
from pipeline.forcing.gaps import fill_from_neighbours
from pipeline.forcing.weights import Weights, by_sub_catchment, grid_weights
from pipeline.sources.axes import Cells
from pipeline.sources.forecast_tables import ForecastTable
from pipeline.sources.forecasts import Forecast, list_slabs, open_forecast
from pipeline.sources.leads import KEY, Slab, Span, Step
from pipeline.sources.paths import is_table, matching_files
from pipeline.sources.totals import NOISE_MM, NOISE_SHARE, has_fallen, held
from pipeline.sources.unit_names import is_rate
from pipeline.sources.units import conversion
from pipeline.terrain.graph import BasinGraph, Footprint

# Rain per step that never falls anywhere, and rises this often, is taken for a total.
TELLING_RISES = 4
Fields = dict[Span, np.ndarray]  # (members, nodes) in mm


class RainForecasts:
    def __init__(self, source: RainForecast, step_s: int, graph: BasinGraph, footprint: Footprint | None) -> None:
        self._source = source
        self._step_s = step_s
        self._graph = graph
        self._footprint = footprint
        self._tables = _read_tables(source, graph)
        self._slabs = list_slabs(source, self._tables.values())
        self._initial_s = list(self._slabs)
        self._ahead = int(step_s == DAY_S)  # a date ends one step after its number
        self._grids: list[tuple[Cells, Weights]] = []  # an archive may outlast a change of resolution

    def issue_steps(self, future: int) -> np.ndarray:
        """The first issue step at or after each initial time, if that forecast covers the `future` steps after it."""
        latest = {-(-initial_s // self._step_s) - self._ahead: initial_s for initial_s in self._initial_s}
        covered, gap = [], None
        for issue_step, initial_s in latest.items():
            forecast = Forecast(self._slabs[initial_s], self._source)
            leads_s = self._edges_s(issue_step, future) - initial_s
            if leads_s[-1] <= forecast.last_lead_s:
                try:
                    forecast.steps(leads_s[0], leads_s[-1])
                    covered.append(issue_step)
                except InputError as error:
                    gap = error
        if gap and not covered:
            raise gap
        return np.array(covered, np.int64)

    def read(self, issue_step: int, future: int) -> np.ndarray:
        """Rain (members, future, nodes) in mm, from the latest forecast that had started by the issue moment."""
        edges_s = self._edges_s(issue_step, future)
        if not (started := bisect.bisect_right(self._initial_s, edges_s[0])):
            raise InputError(
                f"{self._source.file}: no rain forecast has started by {label(edges_s[0])}; "
                f"the first starts at {label(self._initial_s[0])}"
            )
        forecast = Forecast(self._slabs[self._initial_s[started - 1]], self._source)
        leads_s = edges_s - forecast.initial_s
        if leads_s[-1] > forecast.last_lead_s:
            raise InputError(
                f"{forecast.name} is too short: it ends at {label(forecast.initial_s + forecast.last_lead_s)}, "
                f"and rain is needed until {label(edges_s[-1])}"
            )
        steps = forecast.steps(leads_s[0], leads_s[-1])
        needed = {span for step in steps for span in (step.total, step.before) if span}
        fields = self._fields(forecast, needed)
        for span in sorted(needed, key=lambda span: span.end_s):
            if np.isnan(fields[span]).any():
                raise InputError(
                    f"{forecast.name} has missing values over the basin at lead {span.end_s / 3600:g} h, or impossible "
                    f"ones; check its units, or lower {KEY}.min_coverage to fill small holes"
                )
        self._refuse_contradictions(forecast, fields)
        return _resampled(steps, fields, leads_s)

    def _edges_s(self, issue_step: int, future: int) -> np.ndarray:
        return (int(issue_step) + self._ahead + np.arange(future + 1)) * self._step_s

    def _fields(self, forecast: Forecast, needed: set[Span]) -> Fields:
        """Fields without bounds are all read, since only their values can show that they were misunderstood."""
        slabs = [slab for slab in forecast.slabs if not slab.bounded or needed.intersection(slab.spans)]
        shape = (len(forecast.members), len(self._graph.downstream))
        fields = {span: np.full(shape, np.nan) for span in {span for slab in slabs for span in slab.spans}}
        for slab, raw, weights in self._raw_values(slabs):
            if len(set(slab.members)) < len(slab.members):
                raise InputError(f"{slab.path}: gives several members the same number")
            members = [forecast.members.index(member) for member in slab.members]
            for span, cells in zip(slab.spans, raw.swapaxes(0, 1), strict=True):
                depth = self._on_nodes(slab, cells, forecast.schedule.length_s[span], weights)
                if (np.abs(fields[span][members] - depth) > NOISE_MM + NOISE_SHARE * depth).any():
                    raise InputError(
                        f"{forecast.name} has two different fields for one member at lead "
                        f"{span.end_s / 3600:g} h, one in {slab.path}; number the members, or give one forecast"
                    )
                fields[span][members] = np.where(np.isnan(depth), fields[span][members], depth)
        return fields

    def _raw_values(self, slabs: list[Slab]) -> Iterator[tuple[Slab, np.ndarray, Weights]]:
        """Each slab's values (members, spans, the columns of its weights). A file is opened once for all of its own."""
        for path, in_file in itertools.groupby(slabs, lambda slab: slab.path):
            if path in self._tables:
                weights = by_sub_catchment(self._graph)
                for slab in in_file:
                    yield slab, self._tables[path].read(slab), weights
                continue
            with open_forecast(path, self._source) as file:
                weights = self._weights(path, file.axes)
                row, col = np.divmod(weights.columns, file.axes.shape[1])
                y, x = (slice(int(index.min()), int(index.max()) + 1) for index in (row, col))
                for slab in in_file:
                    yield slab, file.read(slab, y, x)[..., row - y.start, col - x.start], weights

    def _weights(self, path: Path, axes: Cells) -> Weights:
        for known, weights in self._grids:
            if axes.matches(known):
                return weights
        weights = grid_weights(path, axes, self._graph, self._footprint)
        share = np.average(weights.shares.sum(1), weights=self._graph.area_km2)
        if share < self._source.min_coverage - 1e-9:
            raise InputError(
                f"{path}: does not cover the basin, only {int(1000 * share) / 10:g}% of it; check its extent and CRS"
            )
        self._grids.append((axes, weights))
        return weights

    def _on_nodes(self, slab: Slab, raw: np.ndarray, length_s: int, weights: Weights) -> np.ndarray:
        """From (members, cells) in the file's units to (members, nodes) in mm, NaN if too much is missing."""
        source = self._source
        stated = Source(
            file=source.file, units=source.units, overrule_units=source.overrule_units, nodata=source.nodata
        )
        to_mm = conversion(slab.path, "rain", slab.units, stated, length_s or 3600, KEY)
        noisy = dataclasses.replace(to_mm.quantity, possible=(-NOISE_MM, to_mm.quantity.possible[1]))
        cells = dataclasses.replace(to_mm, quantity=noisy)(raw)
        covered = ~np.isnan(cells) @ weights.shares.T
        depth = np.nan_to_num(cells) @ weights.shares.T / np.where(covered > 0, covered, np.nan)
        if (covered < 1 - 1e-9).any():
            fill_from_neighbours(depth, covered, self._graph, source.min_coverage, self._footprint is not None)
            depth[np.average(covered, 1, self._graph.area_km2) < source.min_coverage - 1e-9] = np.nan
        if length_s == 0 and is_rate(source.units or slab.units):
            return depth * 0  # a rate at the initial time covers no time; what is missing stays so
        return depth

    def _refuse_contradictions(self, forecast: Forecast, fields: Fields) -> None:
        steps = [step for step in forecast.schedule.steps if step.total in fields]
        for step in steps:
            if step.before in fields and has_fallen(fields[step.before], fields[step.total]).any():
                raise InputError(
                    f"{forecast.name} is read as accumulated, but falls at lead {step.end_s / 3600:g} h; state "
                    f"{KEY}.accumulated=false for rain per step, or {KEY}.bucket_hours for totals that restart"
                )
        for span, field in fields.items():
            if span.end_s == 0 == forecast.schedule.length_s[span] and (field > NOISE_MM).any():
                if span.start_s is not None:
                    raise InputError(f"{forecast.name} is read as accumulated, but holds rain at lead 0")
                if not self._source.stamp:
                    raise InputError(
                        f"{forecast.name} holds rain at lead 0; state {KEY}.stamp=start if a lead starts its step, "
                        f"or {KEY}.stamp=end if that rain fell before the initial time"
                    )
        own = [fields[step.total] for step in steps if step.total.start_s is None]
        in_depths = not is_rate(self._source.units or forecast.slabs[0].units)
        if self._source.accumulated is False and in_depths and _only_rises(own):
            raise InputError(
                f"{forecast.name} never falls from one lead to the next, so it looks accumulated, but "
                f"{KEY}.accumulated is false; correct that key, or give the file's leads CF bounds"
            )


def _read_tables(source: RainForecast, graph: BasinGraph) -> dict[Path, ForecastTable]:
    """A table that lies among grids is a note on them, and no forecast."""
    files = matching_files(source.file)
    if not all(map(is_table, files)):
        return {}
    return {path: ForecastTable(path, source, graph.gauges.id.tolist()) for path in files}


def _only_rises(fields: list[np.ndarray]) -> bool:
    """A storm that builds up as the forecast ends does so too, so the rise must start in its first half."""
    rises = []
    for index, (before, after) in enumerate(itertools.pairwise(fields)):
        if (before - after > NOISE_MM / 5 + NOISE_SHARE * before).any():
            return False
        if (after - before > NOISE_MM).any():
            rises.append(index)
    return len(rises) >= TELLING_RISES and rises[0] < len(fields) / 2


def _resampled(steps: list[Step], fields: Fields, leads_s: np.ndarray) -> np.ndarray:
    """Differences of the running total, which is linear within each of the forecast's steps."""
    depths = np.array([fields[step.total] - (fields[step.before] if step.before else 0) for step in steps])
    totals = held(np.concatenate([np.zeros_like(depths[:1]), depths]).cumsum(0))
    position = np.interp(leads_s, [steps[0].start_s, *(step.end_s for step in steps)], np.arange(len(totals)))
    whole = np.minimum(position.astype(int), len(steps) - 1)
    at_leads = totals[whole] + (position - whole)[:, None, None] * (totals[whole + 1] - totals[whole])
    return np.ascontiguousarray(np.diff(at_leads, axis=0).clip(0).swapaxes(0, 1), np.float32)
