"""What a reader must know before trusting a report's figures, and what the records lacked."""

import calendar

import numpy as np
import pandas as pd

from pipeline.conf.basin import PERIOD_NAMES, Basin, PeriodName
from pipeline.conf.clock import season_steps
from pipeline.report.hydrographs import Hydrographs
from pipeline.report.page import Table, gauge_labels
from pipeline.report.verdict import listed
from pipeline.store.prepared import Prepared
from pipeline.terrain.graph import AREA_TOLERANCE


def gauge_flags(prepared: Prepared, series: Hydrographs) -> dict[str, np.ndarray]:
    """Which gauges each remark holds for."""
    gauges = prepared.graph.gauges
    return {
        "No observations in this period, so no score": np.isnan(series.observed).all(0),
        "Regulated by a dam, whose releases the model does not know": np.zeros(len(gauges.id), bool)
        if gauges.regulated is None
        else gauges.regulated,
        f"Drainage area more than {AREA_TOLERANCE:.0%} off the stated one": (
            np.abs(gauges.area_km2 / gauges.stated_area_km2 - 1) > AREA_TOLERANCE
        ),
    }


def cautions(basin: Basin, period: PeriodName, prepared: Prepared, series: Hydrographs) -> list[str]:
    first, last = (calendar.month_name[month] for month in basin.months or (1, 12))
    sentences = {
        "The model was fitted to this period, so these scores flatter it.": period == "train",
        "This period chose the model's best epoch, so these scores may flatter it.": period == "val",
        "The river network was fitted to the gauges' stated areas: they agree by construction, which is no check of "
        "the terrain.": prepared.index.settings.get("basin.terrain.fit_to_gauges"),
        f"Forecasts were issued from {first} to {last} only.": basin.months,
    }
    ids, flags = prepared.graph.gauges.id, gauge_flags(prepared, series)
    named = [f"{remark}: {listed(list(ids[holds]))}." for remark, holds in flags.items() if holds.any()]
    return [sentence for sentence, holds in sentences.items() if holds] + named


def gaps_table(basin: Basin, period: PeriodName, prepared: Prepared, left_out: int) -> Table:
    """For the periods that the run has met."""
    index, labels = prepared.index, gauge_labels(prepared.graph.gauges)
    forcings = {name: index.summaries[name] for name in basin.forcing if name in index.summaries}
    cells = pd.DataFrame({"Series": [*forcings, *(f"discharge at {label}" for label in labels)]})
    for name in PERIOD_NAMES[: PERIOD_NAMES.index(period) + 1]:
        rows = season_steps(basin, name) - index.steps.start
        missing = [
            *((~own["complete"][rows]).sum() for own in forcings.values()),
            *np.isnan(index.discharge[rows]).sum(0),
        ]
        filled = [f"{(own['filled'] & own['complete'])[rows].sum():,}" for own in forcings.values()]
        cells[f"Missing, {name}"] = [f"{count:,} ({count / len(rows):.1%})" if count else "0" for count in missing]
        cells[f"Filled, {name}"] = filled + [""] * len(labels)
    caption = (
        f"Short gaps in the forcing are filled. Issue times left out of this period for longer ones: {left_out:,}. "
        "Missing discharge is never scored."
    )
    return Table("Steps missing or filled", cells, caption)
