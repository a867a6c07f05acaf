"""Whether each gauge's flow fits the rain on its catchment, in amount and in time; and each series' gaps."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, stats

from pipeline.conf.basin import DAY_S, PERIOD_NAMES, Basin
from pipeline.conf.clock import period_steps, season_steps
from pipeline.errors import InputError
from pipeline.forcing.discharge import drained_km2
from pipeline.sources.units import M3_PER_MM_KM2, is_runoff_depth
from pipeline.store.prepared import Prepared

# A short or snowy record can give more water than fell during it, and a dry one can give next to none.
MOST_RATIO = 2
STORED_MM = 150
LEAST_RATIO = 0.02
WET_MM = 200
# Canals, karst and deserts put this share of a large sample's gauges beyond those limits. More is a wrong file.
MOST_MISFIT_SHARE = 0.1
# Within the limits, a gauge is still listed above 1, or below this where three gauges in four are above it.
LOW_RATIO = 0.3
LEAST_GAUGES_FOR_TREND = 10
MOST_GAUGES_FOR_TREND = 500
PLAUSIBLE_RATIOS = (0.1, 1.2)  # of a basin's median gauge
USUAL_RATIO = 0.4
EARLIEST_LAG_H = -48
LATEST_LAG_H = 240
LEAST_CORRELATION = 0.1
# By how much each mistake multiplies the ratio.
_UNIT_MISTAKES = {
    "ft3/s read as m3/s": 0.3048**-3,
    "l/s read as m3/s": 1000,
    "m3/s read as ft3/s": 0.3048**3,
    "m3/s read as l/s": 0.001,
}


@dataclass(frozen=True)
class DataCheck:
    series: pd.DataFrame  # data_check.csv: a row for each forcing and inflow, and then for each gauge
    odd_gauges: dict[str, float]  # the runoff over rain of those whose balance is odd, by id


def check_data(basin: Basin, prepared: Prepared, rain_mm: np.ndarray, inflow_m3s: np.ndarray) -> DataCheck:
    """`rain_mm` holds the catchments' means and `inflow_m3s` all that enters them, as (the shards' steps, gauges).

    Gaps are counted over the periods' seasons. Amount and lag come from the training period alone.
    """
    index, gauges = prepared.index, prepared.graph.gauges
    step_h = basin.step_s / 3600
    seasons = np.sort(np.concatenate([season_steps(basin, name) for name in PERIOD_NAMES])) - index.steps.start
    train = np.array(period_steps(basin, "train")) - index.steps.start
    flow_m3s = index.discharge[train].astype(np.float64)
    balance = _water_balance(basin, prepared, flow_m3s, rain_mm[train], inflow_m3s[train])
    ratio = balance.runoff_over_rain

    is_judged = (ratio > 0) & ~balance.index.isin(basin.gauges.accept)
    _require_flow_to_grow_with_area(basin, balance[is_judged])
    is_too_much = balance.runoff_mm > MOST_RATIO * balance.rain_mm + STORED_MM
    is_too_little = (ratio < LEAST_RATIO) & (balance.rain_mm > WET_MM)
    misfits = balance[is_judged & (is_too_much | is_too_little)]
    if len(misfits) > MOST_MISFIT_SHARE * is_judged.sum():
        raise _refusal(basin, misfits, is_judged.sum(), len(gauges.id))
    is_low = (ratio < LOW_RATIO) & (ratio.quantile(0.25) > LOW_RATIO)
    is_odd = (ratio > 1) | is_low | is_too_little

    rows = [{"series": name} | _gaps(index.summaries[name]["complete"], seasons, step_h) for name in basin.channels]
    for gauge, gauge_id in enumerate(gauges.id):
        row = {"series": f"gauge {gauge_id}"} | _gaps(~np.isnan(index.discharge[:, gauge]), seasons, step_h)
        row["runoff_over_rain"] = round(ratio.iloc[gauge], 3)
        # A gate opens when it likes, so only the rest of the flow need follow the rain.
        row["lag_h"] = lag_h(rain_mm[train, gauge], flow_m3s[:, gauge] - inflow_m3s[train, gauge], step_h)
        rows.append(row)
    return DataCheck(pd.DataFrame(rows), ratio[is_odd].round(3).to_dict())


def _water_balance(
    basin: Basin, prepared: Prepared, flow_m3s: np.ndarray, rain_mm: np.ndarray, inflow_m3s: np.ndarray
) -> pd.DataFrame:
    """Each gauge's totals over the steps at which all three are known. Inflows count as rain."""
    area_km2 = drained_km2(prepared.graph)
    mm_per_m3s = basin.step_s / (M3_PER_MM_KM2 * area_km2)
    is_known = ~np.isnan(flow_m3s + rain_mm + inflow_m3s)
    # Water that is taken out has run off all the same.
    net_inflow_mm = inflow_m3s.sum(0, where=is_known) * mm_per_m3s
    runoff_mm = flow_m3s.sum(0, where=is_known) * mm_per_m3s + (-net_inflow_mm).clip(0)
    supply_mm = rain_mm.sum(0, where=is_known) + net_inflow_mm.clip(0)
    columns = {"area_km2": area_km2, "rain_mm": supply_mm, "runoff_mm": runoff_mm}
    columns["runoff_over_rain"] = runoff_mm / np.where(supply_mm > 0, supply_mm, np.nan)
    return pd.DataFrame(columns, prepared.graph.gauges.id)


def _require_flow_to_grow_with_area(basin: Basin, balance: pd.DataFrame) -> None:
    """A depth that is read as a flow, or the reverse, is wrong by each gauge's area, so many still pass the limits.

    But their ratios then go with the area to the power of -1 or 1, where true ones hardly depend on it.
    """
    if balance.area_km2.nunique() < LEAST_GAUGES_FOR_TREND:
        return
    ratio = balance.runoff_over_rain
    sample = balance.iloc[:: math.ceil(len(balance) / MOST_GAUGES_FOR_TREND)]  # the fit compares every pair
    power = stats.theilslopes(np.log(sample.runoff_over_rain), np.log(sample.area_km2), alpha=0.999)
    m3s_per_mm_day = M3_PER_MM_KM2 * balance.area_km2 / DAY_S
    if power.high_slope < -0.5:
        cause, corrected = "mm/d read as m3/s", (ratio * m3s_per_mm_day).median()
    elif power.low_slope > 0.5:
        cause, corrected = "m3/s read as mm/d", (ratio / m3s_per_mm_day).median()
    else:
        return
    # A large river that runs from wet mountains into dry plains has such a trend too, but not such a median.
    if PLAUSIBLE_RATIOS[0] < corrected < PLAUSIBLE_RATIOS[1]:
        raise InputError(
            f"{basin.discharge.file}: in the training period, the gauges' runoff over rain follows their areas, from "
            f"{ratio.min():.2g} to {ratio.max():.2g}. The likely cause is {cause}, without which its median would be "
            f"{corrected:.2g}: check basin.discharge.units. If the flow is right, list the gauges in "
            "basin.gauges.accept."
        )


def _refusal(basin: Basin, misfits: pd.DataFrame, judged: int, gauges: int) -> InputError:
    rain = "the rain and the inflows" if basin.inflows else "the rain"
    return InputError(
        f"{basin.discharge.file}: in the training period, the flow at {len(misfits)} of {gauges} gauges does not fit "
        f"{rain}\n{misfits.to_string(float_format='%.4g', max_rows=20)}\n{_likely_cause(basin, misfits, judged)} "
        "If the flow is right (karst, a diversion, a desert), list the gauges in basin.gauges.accept."
    )


def _likely_cause(basin: Basin, misfits: pd.DataFrame, judged: int) -> str:
    ratio = misfits.runoff_over_rain.median()
    m3s_per_mm_day = M3_PER_MM_KM2 * misfits.area_km2.median() / DAY_S
    mistakes = _UNIT_MISTAKES
    if is_runoff_depth(basin.discharge.units):
        mistakes = {"m3/s read as mm/d": m3s_per_mm_day, "in/d read as mm/d": 1 / 25.4}
    mistake = min(mistakes, key=lambda name: abs(np.log(ratio / mistakes[name] / USUAL_RATIO)))
    units = f"{mistake}, without which the ratio would be {ratio / mistakes[mistake]:.2g}"
    ratio_as_depth = ratio * m3s_per_mm_day
    if not is_runoff_depth(basin.discharge.units) and PLAUSIBLE_RATIOS[0] < ratio_as_depth < PLAUSIBLE_RATIOS[1]:
        units += f", or mm/d read as m3/s ({ratio_as_depth:.2g})"
    area = "a wrong area_km2"
    if basin.terrain:
        area = "a wrong area, as when a gauge snaps to another stream: check its position, and state its area_km2"
    others = "the rain's and the inflows'" if basin.inflows else "the rain's"
    if 2 * len(misfits) > judged:
        return f"The likely cause is {units}: check basin.discharge.units, then {others}. Otherwise it is {area}."
    return f"The other gauges fit, so the likely cause is {area}. Otherwise its column has {units}."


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


def remarks_on(check: DataCheck, prepared: Prepared) -> list[str]:
    index, gauges = prepared.index, prepared.graph.gauges
    remarks = []
    is_silent = np.isnan(index.discharge).all(0)
    if is_silent.any():
        remarks.append(f"no record, so forecast but neither trained on nor scored: {', '.join(gauges.id[is_silent])}")
    if check.odd_gauges:
        listed = ", ".join(f"{gauge_id} ({ratio:.3g})" for gauge_id, ratio in check.odd_gauges.items())
        remarks.append(
            f"odd runoff over rain at {len(check.odd_gauges)} of {len(gauges.id)} gauges, which are used as they are; "
            f"snow, karst, diversions and deserts do this, and so does a wrong area: {listed}"
        )
    early = check.series.lag_h.to_numpy()[-len(gauges.id) :] < 0
    if gauges.regulated is not None:  # a dam lets water go when it likes
        early &= ~gauges.regulated
    if early.any():
        remarks.append(
            f"warning: the flow rises before the rain at {', '.join(gauges.id[early])}; "
            "check timezone and stamp of the discharge and the rain"
        )
    assumed = index.summaries["storage"]["filled"].sum() if "storage" in index.summaries else 0
    if assumed:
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
