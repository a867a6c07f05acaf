"""Whether each gauge's flow fits the rain on its catchment, in amount and in time; and each series' gaps."""

import numpy as np
import pandas as pd
from scipy import signal

from pipeline.conf.basin import PERIOD_NAMES, Basin
from pipeline.conf.clock import period_steps, season_steps
from pipeline.errors import InputError
from pipeline.store.prepared import Prepared

# A short or snowy record can give more water than fell during it, and a dry one can give next to none.
MOST_RATIO, STORED_MM = 2, 150
LEAST_RATIO, WET_MM = 0.02, 200
USUAL_RATIO = 0.4
EARLIEST_LAG_H, LATEST_LAG_H, LEAST_CORRELATION = -48, 240, 0.1
# By how much each mistake multiplies the ratio.
_UNIT_MISTAKES = {
    "ft3/s read as m3/s": 0.3048**-3,
    "l/s read as m3/s": 1000,
    "m3/s read as ft3/s": 0.3048**3,
    "m3/s read as l/s": 0.001,
}


def checked_series(basin: Basin, prepared: Prepared, rain_mm: np.ndarray) -> pd.DataFrame:
    """One row per forcing and gauge. `rain_mm` (steps, gauges) holds the catchments' means over the shards' span.

    Gaps are counted over the periods' seasons. Amount and lag come from the training period alone.
    """
    index, gauges, step_h = prepared.index, prepared.graph.gauges, basin.step_s / 3600
    seasons = np.sort(np.concatenate([season_steps(basin, name) for name in PERIOD_NAMES])) - index.steps.start
    train = np.array(period_steps(basin, "train")) - index.steps.start
    rows = [{"series": name} | _gaps(index.summaries[name]["complete"], seasons, step_h) for name in basin.forcing]
    off, judged = {}, 0
    areas_km2 = np.where(np.isnan(gauges.stated_area_km2), gauges.area_km2, gauges.stated_area_km2)
    for gauge, (gauge_id, area_km2) in enumerate(zip(gauges.id, areas_km2, strict=True)):
        flow, rain = index.discharge[train, gauge].astype(np.float64), rain_mm[train, gauge]
        both = ~np.isnan(flow + rain)
        ran_mm, fell_mm = flow[both].sum() * step_h * 3.6 / area_km2, rain[both].sum()
        ratio = ran_mm / fell_mm if fell_mm else np.nan
        if gauge_id not in basin.gauges.accept and ratio > 0:
            judged += 1
            if ran_mm > MOST_RATIO * fell_mm + STORED_MM or (ratio < LEAST_RATIO and fell_mm > WET_MM):
                off[gauge_id] = (area_km2, fell_mm, ran_mm, ratio)
        rows.append(
            {"series": f"gauge {gauge_id}"}
            | _gaps(~np.isnan(index.discharge[:, gauge]), seasons, step_h)
            | {"runoff_over_rain": round(ratio, 3), "lag_h": lag_h(rain, flow, step_h)}
        )
    if off:
        table = pd.DataFrame.from_dict(off, "index", columns=["area_km2", "rain_mm", "runoff_mm", "runoff_over_rain"])
        raise InputError(
            f"{basin.discharge.file}: in the training period, the flow at {len(off)} of {len(gauges.id)} gauges "
            f"does not fit the rain\n{table.to_string(float_format='%.4g')}\n{_likely_cause(table, judged)} "
            "If the flow is right (karst, a diversion, a desert), list the gauges in basin.gauges.accept."
        )
    return pd.DataFrame(rows)


def lag_h(rain: np.ndarray, flow: np.ndarray, step_h: float) -> float:
    """The delay at which rain best matches the rises of the flow; NaN if none matches."""
    pair = np.array([rain, np.diff(flow, prepend=np.nan).clip(0)])
    if np.isnan(pair).all(1).any() or not (spread := np.nanstd(pair, 1)).all():
        return np.nan
    rain, rise = np.nan_to_num((pair - np.nanmean(pair, 1)[:, None]) / spread[:, None])
    lags = signal.correlation_lags(len(rise), len(rain)) * step_h
    correlation = np.where((lags >= EARLIEST_LAG_H) & (lags <= LATEST_LAG_H), signal.correlate(rise, rain), 0)
    strong = correlation.max() >= LEAST_CORRELATION * max(1, (~np.isnan(pair.sum(0))).sum())
    return float(lags[correlation.argmax()]) if strong else np.nan


def remarks_on(series: pd.DataFrame, prepared: Prepared) -> list[str]:
    index, gauges, remarks = prepared.index, prepared.graph.gauges, []
    early = series.lag_h.to_numpy()[-len(gauges.id) :] < 0
    if gauges.regulated is not None:  # a dam lets water go when it likes
        early &= ~gauges.regulated
    if early.any():
        remarks.append(
            f"warning: the flow rises before the rain at {', '.join(gauges.id[early])}; "
            "check timezone and stamp of the discharge and the rain"
        )
    if "storage" in index.summaries and (assumed := index.summaries["storage"]["filled"].sum()):
        remarks.append(f"the runoff model took its default climate at {assumed} steps that lack temperature and pet")
    return remarks


def _gaps(present: np.ndarray, rows: np.ndarray, step_h: float) -> dict[str, object]:
    missing = np.zeros(len(present) + 1, int)
    missing[rows] = ~present[rows]
    lengths = np.diff(np.flatnonzero(np.diff(missing, prepend=0)))[::2]
    return {
        "coverage": round(present[rows].mean(), 4),
        "gaps": len(lengths),
        "longest_gap_h": lengths.max(initial=0) * step_h,
    }


def _likely_cause(off: pd.DataFrame, judged: int) -> str:
    ratio = off.runoff_over_rain.median()
    mistake, factor = min(_UNIT_MISTAKES.items(), key=lambda item: abs(np.log(ratio / item[1] / USUAL_RATIO)))
    units = f"{mistake}, without which the ratio would be {ratio / factor:.2g}"
    area = "a wrong area, as when a gauge snaps to another stream: check its position, and state its area_km2"
    if 2 * len(off) > judged:
        return f"The likely cause is {units}: check basin.discharge.units, then the rain's. Otherwise it is {area}."
    return f"The other gauges fit, so the likely cause is {area}. Otherwise its column has {units}."
