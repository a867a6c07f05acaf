"""A report as one HTML file that needs no network."""

from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from pipeline.conf.basin import DAY_S
from pipeline.files import write_text
from pipeline.inference.places import Places, Sites
from pipeline.metrics.series import PEAK_SEARCH_H
from pipeline.report import charts
from pipeline.report.charts import Chart
from pipeline.report.hydrographs import Hydrographs
from pipeline.report.leads import step_size
from pipeline.report.packing import packed
from pipeline.report.verdict import Verdict
from pipeline.terrain.graph import GaugeSites

REPORT = "report.html"


@dataclass(frozen=True)
class Table:
    """Cells are text. The columns `gauge` and `lead` are not shown: they tie a row to the reader's choice.

    A column `zoom` holds the step of the hydrograph that a click on the row shows.
    """

    title: str
    cells: pd.DataFrame
    caption: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    intro: str = ""
    listings: dict[str, str] = field(default_factory=dict)  # long text, folded under its title
    script_data: dict[str, Any] = field(default_factory=dict)  # for the charts that the page's script draws


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    simulated: bool
    verdict: Verdict
    picture: Chart  # beside the verdict
    cautions: list[str]
    sections: list[Section]


def gauge_labels(gauges: GaugeSites | Places | Sites) -> list[str]:
    return [own if name in ("", own) else f"{own} {name}" for own, name in zip(gauges.id, gauges.name, strict=True)]


def number(value: float, form: str = "z.2f") -> str:
    return "" if np.isnan(value) else format(value, form)


def flow(m3s: float) -> str:
    return number(m3s, ",.0f" if m3s >= 100 else ".3g")


def period_line(series: Hydrographs, period: str, issue_times: int) -> str:
    (size, unit), (first, last) = step_size(series.step_s), series.times[[0, -1]].astype("datetime64[D]")
    name = {"train": "Training", "val": "Validation", "test": "Test"}[period]
    return f"{name} period, {first} to {last} · {issue_times:,} issue times · steps of {size:g} {unit}"


def hydrograph_section(series: Hydrographs, floods: pd.DataFrame, intro: str = "") -> Section:
    (size, unit), daily = step_size(series.step_s), series.step_s == DAY_S
    stamps = np.datetime_as_string(series.times[floods.row.to_numpy(int)], "D" if daily else "m")
    cells = floods[["gauge", "lead"]].assign(zoom=floods.row)
    cells["Peak" if daily else "Peak (UTC)"] = [stamp.replace("T", " ") for stamp in stamps]
    if len(series.forecasts) > 1:
        cells["Run"] = floods.run
    cells["Observed (m³/s)"], cells["Forecast (m³/s)"] = floods.observed_m3s.map(flow), floods.forecast_m3s.map(flow)
    cells["Size error"] = [number(ratio - 1, "+z.0%") for ratio in floods.forecast_m3s / floods.observed_m3s]
    cells["Timing"] = [
        ""
        if np.isnan(late)
        else f"{abs(late) * size:g} {unit} {'late' if late > 0 else 'early'}"
        if late
        else "on time"
        for late in floods.late_steps
    ]
    caption = (
        "Each point of a forecast line was issued the chosen lead before its time. Rain is the catchment's mean. "
        "Drag to zoom, double-click to go back, and click in the legend to show persistence."
    )
    how = (
        f"Floods lie at least {2 * PEAK_SEARCH_H // 24} days apart, and the forecast peak is the highest within "
        f"{PEAK_SEARCH_H // 24} days of the observed. Click a row to see it."
    )
    chart = Chart("{gauge}, forecast {lead} ahead", [], {"height": 480}, caption, drawn_by="hydrograph")
    return Section("Hydrograph", [chart], [Table("Largest floods", cells, how)], intro)


def write_page(folder: Path, page: Page, series: Hydrographs, gauges: GaugeSites, flood_m3s: np.ndarray) -> None:
    figures = [page.picture, *(chart for section in page.sections for chart in section.charts)]
    data: dict[str, Any] = {
        "charts": [{"traces": chart.traces, "layout": chart.layout} for chart in figures],
        "series": packed(series),
        "runs": [{"name": name, "colour": charts.colour(n)} for n, name in enumerate(charts.text(series.forecasts))],
        "floods": flood_m3s,
    }
    for section in page.sections:
        data |= section.script_data
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.get_template("page.html").render(
        page=page,
        data=_plain(data),
        gauges=gauge_labels(gauges),
        leads={lead: label for lead, label in series.leads.items() if lead in data["series"]["leads"]},
        first={"gauge": series.first_gauge(gauges.area_km2), "lead": series.first_lead},
        plotly=resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8"),
    )
    write_text(folder / REPORT, text)


def _plain(value: Any) -> Any:
    """JSON has no arrays of numpy's and no NaN, and a chart needs few digits."""
    if isinstance(value, dict):
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    if isinstance(value, float):
        return float(f"{value:.{7 if abs(value) > 1 else 4}g}") if abs(value) < np.inf else None
    return value
