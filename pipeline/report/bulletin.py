"""A live forecast's files, and its lines for the terminal."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates
from matplotlib.figure import Figure

from models import QUANTILES
from pipeline.conf.clock import label, times
from pipeline.conf.settings import ForecastSettings
from pipeline.data.region import region_ids
from pipeline.files import all_or_none, atomic, write_csv
from pipeline.inference import warm_state
from pipeline.inference.live import LiveForecast
from pipeline.inference.netcdf import DISCHARGE, Origin, forecast_dataset, write_dataset
from pipeline.inference.places import PLACES
from pipeline.report.headline import placed
from pipeline.report.river_files import RIVER_GPKG, RIVER_NC, write_river

MOST_PANELS = 60


def write_bulletin(live: LiveForecast, settings: ForecastSettings) -> str:
    folder = live.folder
    table = _table(live)
    names = ["forecast.nc", "forecast.csv", "forecast.png"]
    notes = live.notes
    with all_or_none(folder) as hidden:
        write_dataset(hidden / "forecast.nc", _dataset(live), live.origin)
        write_csv(hidden / "forecast.csv", table.assign(data="simulated") if live.origin.simulated else table)
        _draw(hidden / "forecast.png", live)
        if live.river is not None:
            write_river(hidden, live, live.river)
            names += [RIVER_NC, RIVER_GPKG]
        if live.places:
            places = live.places.listing(live.graph)
            write_csv(hidden / PLACES, places)
            names.append(PLACES)
            notes = [placed(places), *notes]
        if live.warm_state:
            warm_state.write_state(hidden / warm_state.FILE, live.warm_state)
    for name in {RIVER_NC, RIVER_GPKG, PLACES}.difference(names):  # an earlier forecast's must not pass for this one's
        (folder / name).unlink(missing_ok=True)
    written = f"{', '.join(names[:-1])} and {names[-1]}"
    if live.warm_state:
        written += f", and {warm_state.FILE} for raw files from {label((live.warm_state.step + 1) * live.step_s)} on,"

    peaks = table.loc[table.groupby("gauge", sort=False).discharge.idxmax(), ["gauge", "time", "discharge"]]
    peaks = peaks.rename(columns={"time": "peak_time", "discharge": "peak_m3s"})
    if not np.isnan(live.flood_m3s).all():
        peaks = peaks.assign(flood_m3s=live.flood_m3s, highest_flood_chance=live.flood_chance.max(1).round(2))
    listing = peaks.to_string(index=False, na_rep="", float_format="%.4g")
    return "\n".join([_title(live), listing, *notes, f"wrote {written} to {folder}"])


def write_region_bulletin(folder: Path, by_basin: dict[str, LiveForecast]) -> str:
    """The basins' forecasts side by side. Each has its picture and its river in a folder of its own."""
    issued = list(by_basin.values())
    ids = region_ids(list(by_basin), [live.sites.id for live in issued])
    tables = [
        _table(live).assign(gauge=own_ids.repeat(live.forecasts.point.shape[2]), basin=name)
        for (name, live), own_ids in zip(by_basin.items(), ids, strict=True)
    ]
    notes = " ".join(f"{name}: {live.origin.caveat}" for name, live in by_basin.items() if live.notes)
    simulated = any(live.origin.simulated for live in issued)
    origin = Origin(np.concatenate(ids), simulated, notes, issued[0].origin.weights)
    table = pd.concat(tables, ignore_index=True)
    with all_or_none(folder) as hidden:
        write_dataset(hidden / "forecast.nc", xr.concat(map(_dataset, issued), "gauge"), origin)
        write_csv(hidden / "forecast.csv", table.assign(data="simulated") if simulated else table)
    return f"wrote forecast.nc and forecast.csv for all basins to {folder}"


def _dataset(live: LiveForecast) -> xr.Dataset:
    data = forecast_dataset(np.array([live.issue_step]), live.step_s, live.forecasts).assign(
        flood_threshold=("gauge", live.flood_m3s, DISCHARGE),
        flood_chance=(("issue_time", "gauge", "lead"), live.flood_chance[None], {"units": "1"}),
    )
    return data.assign_attrs(title="A forecast")


def _title(live: LiveForecast) -> str:
    simulated = ", on SIMULATED data" if live.origin.simulated else ""
    return f"Forecast issued at {label(live.issue_step * live.step_s)} UTC{simulated}"


def _table(live: LiveForecast) -> pd.DataFrame:
    point, quantiles = live.forecasts.point[0], live.forecasts.quantiles
    gauge, lead = np.indices(point.shape).reshape(2, -1)
    columns = {"gauge": live.sites.id[gauge], "lead": lead + 1, "time": times(live.issue_step + lead + 1, live.step_s)}
    columns["discharge"] = point.ravel()
    if quantiles is not None:
        columns |= {f"q{100 * level:02.0f}": quantiles[..., n].ravel() for n, level in enumerate(QUANTILES)}
    return pd.DataFrame(columns | {"flood_m3s": live.flood_m3s[gauge], "flood_chance": live.flood_chance.ravel()})


def _draw(path: Path, live: LiveForecast) -> None:
    """The places first, and then the largest rivers."""
    sites, point, band = live.sites, live.forecasts.point[0], live.forecasts.quantiles
    shown = np.lexsort([-live.graph.attributes["upstream_area_km2"][sites.node], ~sites.is_place])[:MOST_PANELS]
    columns, recent = math.ceil((len(shown) / 3) ** 0.5), live.recent[-2 * point.shape[1] :]
    rows = math.ceil(len(shown) / columns)
    figure = Figure((max(8, 5 * columns), 2.4 * rows + 1), layout="constrained")
    before, after = np.split(
        times(live.issue_step + np.arange(-len(recent), point.shape[1]) + 1, live.step_s), [len(recent)]
    )
    for panel, gauge in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, panel, ylabel="m³/s")
        axes.set_title(f"{sites.id[gauge]}  {sites.name[gauge]}"[:60], loc="left", parse_math=False)
        axes.plot(before, recent[:, gauge], "k.-", markersize=3, label="observed")
        axes.plot(after, point[gauge], "C0.-", markersize=3, label="forecast")
        if band is not None:
            for outer, name in enumerate(("5-95%", "25-75%")):
                low, high = band[0, gauge, :, outer], band[0, gauge, :, -1 - outer]
                axes.fill_between(after, low, high, color="C0", alpha=0.15 * (1 + outer), linewidth=0, label=name)
        if not np.isnan(live.flood_m3s[gauge]):
            axes.axhline(live.flood_m3s[gauge], color="C3", linestyle="--", label="flood threshold")
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    entries = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.axes[0].legend(entries.values(), entries, fontsize="small", frameon=False)
    figure.suptitle(_title(live))
    figure.supxlabel(" ".join(live.notes), fontsize="small", wrap=True, parse_math=False)
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
