"""The recent discharge of a live forecast: which readings to believe, and which gauges are out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.conf.basin import DAY_S, Basin
from pipeline.conf.clock import label
from pipeline.conf.settings import ForecastSettings
from pipeline.data.discharge import STALE_HOURS, STALE_STEPS, carried_forward
from pipeline.data.scaler import Scaler
from pipeline.errors import InputError
from pipeline.files import scratch_file
from pipeline.forcing.discharge import STEPS_PER_READ, drained_km2, has_record, open_discharge
from pipeline.forcing.record_screen import Record, beyond_shifts, unlike_record
from pipeline.forcing.screen import RECENT_RAIN_H, Supply, catchment_supply, impossible_readings
from pipeline.forcing.shifts import described, find_shifts
from pipeline.inference.feeds import Feed
from pipeline.sources.ids import listed
from pipeline.store.prepared import Prepared
from pipeline.terrain.graph import BasinGraph

# The screen judges a reading by those before it, so it starts this long before the steps that the model reads.
SCREENED_DAYS = 30
# How far back to look for a silent gauge's latest value.
CARRIED_STEPS = 100_000
# Where only a record's mean and standard deviation are known, its highest flow is taken to be so many above the mean.
HIGHEST_DEVIATIONS = 10


@dataclass(frozen=True)
class GaugeFeed:
    discharge: np.ndarray  # (steps, gauges), NaN after the issue time; the first row holds each gauge's latest value
    feeds: list[Feed]
    notes: list[str]


def latest_observed_step(basin: Basin, graph: BasinGraph) -> int | None:
    """The last step at which any gauge has a reading. One that is stamped in the future is a typing error."""
    if basin.discharge is None or not has_record(basin, graph):
        return None
    with scratch_file(basin.discharge.file) as scratch:
        series = open_discharge(basin, graph, scratch, is_live=True)
        now = int(time.time()) // basin.step_s
        for stop in range(min(series.steps.stop, now + 1), series.steps.start, -STEPS_PER_READ):
            steps = range(stop - STEPS_PER_READ, stop)
            if len(rows := np.flatnonzero(~np.isnan(series.read(steps)).all(1))):
                return steps[rows[-1]]
    return None


def records_of(graph: BasinGraph, scaler: Scaler, prepared: Prepared | None, before_step: int) -> list[Record]:
    """From the shards. For a gauge that they lack, from what the run has kept of its training period."""
    scale = scaler.discharge
    is_standard = not scale.log and np.allclose(scale.low, scaler.mean_discharge)
    highest = scale.invert(np.full(len(scale.low), HIGHEST_DEVIATIONS if is_standard else 1.0))
    records = []
    for gauge, area_km2 in enumerate(drained_km2(graph).tolist()):
        flow = (
            prepared.index.discharge[: max(0, before_step - prepared.steps.start), gauge] if prepared else np.empty(0)
        )
        known = flow[~np.isnan(flow)]
        if len(known):
            records.append(Record(area_km2, float(np.median(known)), float(known.max()), flow))
        else:
            records.append(Record(area_km2, float(scaler.mean_discharge[gauge]), float(highest[gauge]), np.empty(0)))
    return records


def read_gauges(
    settings: ForecastSettings,
    graph: BasinGraph,
    steps: range,
    issue_step: int,
    records: Sequence[Record],
    read_channel: Callable[[str, range], np.ndarray],
    is_hidden: np.ndarray,
    is_expected: np.ndarray,
) -> GaugeFeed:
    """`read_channel` gives rain or an inflow. The silence of a gauge that is not expected to report is no fault."""
    basin, ids = settings.basin, graph.gauges.id
    if basin.discharge is None or not has_record(basin, graph):
        note = "The basin has no record of discharge, so this forecast rests on the weather alone."
        return GaugeFeed(np.full((len(steps), len(ids)), np.nan, np.float32), [], [note])
    screened_from = steps.start - SCREENED_DAYS * DAY_S // basin.step_s
    with scratch_file(basin.discharge.file) as scratch:
        series = open_discharge(basin, graph, scratch, is_live=True)
        is_silent = np.isnan(series.read(steps[:1])).any()
        first = min(steps.start, max(series.steps.start, steps.start - CARRIED_STEPS if is_silent else screened_from))
        as_read = series.stored(range(first, issue_step + 1))

    most_h = settings.max_age_hours or max(STALE_HOURS, STALE_STEPS * basin.step_s / 3600)
    fresh = slice(-1 - int(most_h * 3600 / basin.step_s), None)
    is_wanted = ~is_hidden & ~np.isin(ids, basin.discharge.no_record)
    if is_wanted.any() and np.isnan(as_read[fresh][:, is_wanted]).all():
        raise InputError(
            f"{basin.discharge.file}: stale observations: no gauge has a value within {most_h:g} h before the "
            "issue time; to forecast anyway, raise max_age_hours, or add evaluate.hide=all"
        )

    # Grids are slow to read, so earlier rain counts as unknown.
    wet = range(max(first, steps.start - RECENT_RAIN_H * 3600 // basin.step_s), issue_step + 1)
    supply = catchment_supply(basin, graph, lambda name: [read_channel(name, wet)]).padded(wet.start - first)
    is_aside = _screened(basin, graph, as_read, records, supply, wet.start - first)
    past = np.where(is_aside, np.nan, as_read)

    is_stale = np.asarray(np.isnan(past[fresh]).all(0))
    feeds = []
    for gauge in np.flatnonzero(is_wanted).tolist():
        rows = np.flatnonzero(~np.isnan(past[:, gauge]))
        troubles = []
        if is_aside[fresh, gauge].any():
            troubles.append(_latest_fault(as_read[:, gauge], is_aside[:, gauge], first, basin.step_s))
        if is_stale[gauge] and (is_expected[gauge] or len(rows)):
            troubles.append("it is absent from the files" if ids[gauge] in series.absent else "it is silent")
        latest_step = first + int(rows[-1]) if len(rows) else None
        feeds.append(Feed(f"discharge at {ids[gauge]}", latest_step, ", and ".join(troubles)))

    first_row = steps.start - first
    named = [
        f"{ids[gauge]} at {label((first + row) * basin.step_s)} ({as_read[row, gauge]:.7g} m3/s)"
        for row, gauge in np.argwhere(is_aside & ~is_hidden)[::-1]
        if row > first_row
    ]
    notes = []
    if named:
        notes.append(f"Impossible, so set aside as missing: {listed(named)}.")
        notes.append("If they are real, list the gauge in basin.trust.spikes and basin.trust.shifts.")
    if is_stale.any():
        notes.append(f"No observation within {most_h:g} h from {', '.join(ids[is_stale])}.")
    if series.absent and series.strays:
        notes.append(
            f"The files lack {listed(series.absent)} and have {listed(series.strays)}; if an id is written "
            "differently there, state it in basin.discharge.ids."
        )

    past[first_row] = carried_forward(past[: first_row + 1], np.nan)[-1]
    ahead = np.full((steps.stop - issue_step - 1, len(ids)), np.nan, np.float32)
    return GaugeFeed(np.concatenate([past[first_row:], ahead]), feeds, notes)


def _screened(
    basin: Basin, graph: BasinGraph, flow_m3s: np.ndarray, records: Sequence[Record], supply: Supply, first_wet: int
) -> np.ndarray:
    """(steps, gauges), true where a reading is set aside. The rain is known from row `first_wet` on."""
    ids = graph.gauges.id
    is_aside = np.zeros(flow_m3s.shape, bool)
    is_doubted = np.logical_and(basin.trust.doubts("spikes", ids), basin.trust.doubts("shifts", ids))
    recent = Supply(supply.rain_mm[first_wet:], supply.inflow_m3s[first_wet:])
    # The records go first: the archive's screen would believe a feed that falls into other units, and doubt its return.
    for gauge in np.flatnonzero(is_doubted).tolist():
        own = flow_m3s[first_wet:, gauge]
        is_aside[first_wet:, gauge] = unlike_record(own, gauge, records[gauge], recent, basin.step_s)
    flow_m3s = np.where(is_aside, np.nan, flow_m3s)
    is_impossible = impossible_readings(basin, graph, flow_m3s, supply)
    shifts = [shift for shift in find_shifts(basin, graph, flow_m3s, is_impossible, supply) if shift.row > first_wet]
    for gauge in {shift.gauge for shift in shifts}:
        own_shifts = [shift for shift in shifts if shift.gauge == gauge]
        is_aside[:, gauge] |= beyond_shifts(flow_m3s[:, gauge], own_shifts, records[gauge])
    return is_aside | is_impossible


def _latest_fault(flow_m3s: np.ndarray, is_aside: np.ndarray, first_step: int, step_s: int) -> str:
    """In words, the last run of one gauge's readings that were set aside."""
    aside = np.flatnonzero(is_aside)
    believed = np.flatnonzero(~np.isnan(flow_m3s[: aside[-1]]) & ~is_aside[: aside[-1]])
    run = aside[aside > believed[-1]] if len(believed) else aside
    when, reading = label((first_step + run[0]) * step_s), flow_m3s[run[0]]
    text = f"its {reading:.7g} m3/s at {when} is set aside"
    if len(run) > 1:
        text = f"its {len(run)} readings from {when} on are set aside"
    if not len(believed):
        return f"{text}, as its record has nothing like it; check the units"
    before = flow_m3s[believed[-1]]
    return f"{text}: the flow {described(reading / before)}" if min(reading, before) > 0 else text
