"""`scores.csv` per gauge and lead, and `summary.csv` with the stitched and basin-level figures."""

import numpy as np
import pandas as pd

from models.interface import QUANTILES
from pipeline.conf.basin import DAY_S
from pipeline.inference.hindcast import FLOOD_PERCENTILE, Hindcast
from pipeline.inference.stitch import stitch
from pipeline.metrics import all_scores, band_scores, score, skill_scores


def lead_scores(cast: Hindcast) -> pd.DataFrame:
    """The model and persistence, on the same observed values."""
    rows, step_h, table = cast.issue_steps - cast.issue_steps[0], cast.step_s / 3600, []
    for gauge, gauge_id in enumerate(cast.gauge_ids):
        flood_m3s, flood_source = _flood_threshold(cast, gauge)
        for lead in range(cast.forecast.shape[2]):
            series = np.full((3, rows[-1] + 1), np.nan)
            series[:, rows] = (
                cast.observed[rows + lead, gauge],
                cast.forecast[:, gauge, lead],
                cast.persistence[:, gauge],
            )
            observed, forecast, persistence = series
            held = all_scores(observed, persistence, step_h, flood_m3s)
            table.append(
                {"gauge": gauge_id, "lead": lead + 1}
                | all_scores(observed, forecast, step_h, flood_m3s)
                | skill_scores(observed, forecast, persistence, step_h, lead + 1)
                | {"count": int((~np.isnan(observed)).sum())}
                | {"flood_count": (observed > flood_m3s).sum(), "flood_m3s": flood_m3s, "flood_source": flood_source}
                | {f"persistence_{name}": value for name, value in held.items()}
                | (
                    band_scores(observed[rows], forecast[rows], cast.quantiles[:, gauge, lead], QUANTILES)
                    if cast.quantiles is not None
                    else {}
                )
            )
    return _marked(pd.DataFrame(table), cast)


def _flood_threshold(cast: Hindcast, gauge: int) -> tuple[float, str]:
    if cast.floods is None or np.isnan(flood_m3s := cast.floods.m3s[gauge]):
        return np.nan, ""
    return float(flood_m3s), "gauge table" if cast.floods.stated[gauge] else f"training percentile {FLOOD_PERCENTILE}"


def summary_scores(cast: Hindcast) -> pd.DataFrame:
    """The paper's figures, beside the two trivial forecasts that show how much they flatter."""
    stitched, count = stitch(cast.issue_steps, cast.forecast)
    observed = np.where(count[:, None] > 0, cast.observed, np.nan)
    held = np.broadcast_to(cast.persistence[..., None], cast.forecast.shape)
    own_mean = np.broadcast_to(pd.DataFrame(observed).mean().to_numpy(), observed.shape)
    forecasts = {"model": stitched, "persistence": stitch(cast.issue_steps, held)[0], "gauge mean": own_mean}
    scopes: list[tuple[str, str, int | slice, float | None]] = [("stitched, all gauges pooled", "", slice(None), None)]
    scopes += [("stitched, one gauge", name, gauge, cast.step_s / 3600) for gauge, name in enumerate(cast.gauge_ids)]
    table = [
        {"scope": scope, "gauge": gauge_id, "forecast": name}
        | score(observed[:, gauges], forecast[:, gauges], step_h)
        | {"count": int((~np.isnan(observed[:, gauges])).sum())}
        for scope, gauge_id, gauges, step_h in scopes
        for name, forecast in forecasts.items()
    ]
    return _marked(pd.DataFrame(table), cast)


def _marked(table: pd.DataFrame, cast: Hindcast) -> pd.DataFrame:
    return table.assign(data="simulated") if cast.simulated else table


def overall_coverage(by_lead: pd.DataFrame) -> float:
    """Of the band, over all gauges and leads."""
    return (by_lead.coverage * by_lead["count"]).sum() / by_lead["count"].sum()


def step_size(step_s: int) -> tuple[float, str]:
    """A step in the unit that leads are told in."""
    return (1, "d") if step_s == DAY_S else (step_s / 3600, "h")


def headline_leads(last: int, step_s: int) -> dict[int, str]:
    """The few leads to print, and their labels."""
    daily, (size, unit) = step_s == DAY_S, step_size(step_s)
    leads = sorted({lead for lead in ((1, 3, 5) if daily else (1, 6, 12, 24, 48)) if lead < last} | {last})
    return {lead: f"{lead * size:g} {unit}" for lead in leads}


def headline(cast: Hindcast, by_lead: pd.DataFrame, summary: pd.DataFrame) -> str:
    """A few leads' NSE for the terminal."""
    leads = headline_leads(cast.forecast.shape[2], cast.step_s)
    shown = by_lead[by_lead.lead.isin(leads)]
    cells = [f"{model:.3f} ({held:.3f})" for model, held in zip(shown.nse, shown.persistence_nse, strict=True)]
    table = pd.DataFrame(np.reshape(cells, (-1, len(leads))), cast.gauge_ids, list(leads.values()))
    pooled = ", ".join(f"{row.forecast} {row.nse:.3f}" for row in summary[summary.gauge == ""].itertuples())
    band = ""
    if cast.quantiles is not None and by_lead["count"].any():
        band = f"The 5-95% band covers {overall_coverage(by_lead):.1%} of the observations.\n"
    return (
        f"NSE by gauge and lead, with persistence in brackets{', on SIMULATED data' * cast.simulated}\n"
        f"{table.to_string()}\n"
        f"NSE stitched over all leads and pooled over all gauges, which flatters: {pooled}\n"
        f"Weights: {cast.weights}. {len(cast.issue_steps)} issue times, {cast.left_out} left out for want of forcing.\n"
        f"{band}{cast.caveat}"
    )
