"""Whether a run beats persistence, where and up to what lead, in plain words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.metrics.tables import overall_coverage
from pipeline.report.leads import step_size

LEAST_SKILL = 0.001  # below it, a forecast differs from persistence by rounding
MOST_SPANS, MOST_NAMED = 3, 4


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]


def by_gauge_and_lead(scores: pd.DataFrame, column: str) -> np.ndarray:
    return scores[column].to_numpy(float).reshape(-1, scores.lead.max())


def clear_sign(scores: pd.DataFrame) -> np.ndarray:
    """(gauges, leads): 1 or -1 where the whole interval of the skill is above or below zero, and otherwise 0."""
    low, high = (by_gauge_and_lead(scores, f"skill_{end}") for end in ("low", "high"))
    return (low > LEAST_SKILL).astype(int) - (high < -LEAST_SKILL)


def spans(chosen: np.ndarray, step_s: int) -> str:
    """The leads that are `chosen`, such as "1-6 h, 24 h"."""
    (size, unit), leads = step_size(step_s), np.flatnonzero(chosen) + 1
    runs = [run * size for run in np.split(leads, np.flatnonzero(np.diff(leads) > 1) + 1) if len(run)]
    if len(runs) > MOST_SPANS:
        return f"{len(leads)} leads between {runs[0][0]:g} and {runs[-1][-1]:g} {unit}"
    return ", ".join(f"{run[0]:g}" + f"\N{EN DASH}{run[-1]:g}" * (len(run) > 1) + f" {unit}" for run in runs)


def listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names) if more < 2 else f"{', '.join(names[:MOST_NAMED])} and {more} more"


def error_against_persistence(skill: float) -> str:
    if abs(skill) < 0.005:
        return "the same as that of persistence"
    if skill < -1:
        return f"{1 - skill:,.1f} times that of persistence"
    return (
        f"{min(abs(skill), 0.99) if skill > 0 else -skill:.0%} {'below' if skill > 0 else 'above'} that of persistence"
    )


def _where_and_when(chosen: np.ndarray, step_s: int) -> str:
    """The leads at which all or most gauges are `chosen` (gauges, leads); empty if there are none."""
    count, held, (size, unit), parts = len(chosen), chosen.sum(0), step_size(step_s), []
    most = (2 * held > count) & (held < count)
    every = held == count
    if most.sum() > every.sum():  # then one statement serves for both
        most, every = most | every, every & False
    if every.any():
        parts.append(({1: "", 2: "at both gauges, "}.get(count, f"at all {count} gauges, "), every))
    if most.any():
        least, more = held[most].min(), " or more" * bool(np.ptp(held[most]))
        parts.append((f"at {least}{more} of {count} gauges, ", most))
    whole = f"at every lead up to {len(held) * size:g} {unit}"
    return ", and ".join(where + (whole if leads.all() else f"{spans(leads, step_s)} ahead") for where, leads in parts)


def _headline(skill: np.ndarray, sign: np.ndarray | None, step_s: int) -> str:
    """`sign` is None if the skill has no intervals."""
    if sign is None:
        lower = _where_and_when(skill > LEAST_SKILL, step_s)
        errors = f"lower than persistence's {lower}" if lower else "mostly no lower than persistence's"
        return f"Too short a record to be sure. Errors were {errors}."
    better, worse = _where_and_when(sign > 0, step_s), _where_and_when(sign < 0, step_s)
    if better:
        return f"Better than persistence {better}." + f" Worse {worse}." * bool(worse)
    if worse:
        return f"Worse than persistence {worse}."
    return f"Not clearly better than persistence{' at most gauges' * (len(sign) > 1)}, at any lead."


def verdict(scores: pd.DataFrame, step_s: int, lead: int) -> Verdict:
    """`scores` is `scores.csv`, and `lead` the one to give figures for."""
    if not scores["count"].any():
        return Verdict("No verdict: there is nothing to score against, as no flow is on record in this period.", [])
    # Not the distinct ids, since one may come in several folds or basins.
    skill, ids = by_gauge_and_lead(scores, "skill"), scores.gauge[scores.lead == 1].to_numpy(str)
    if not (scored := ~np.isnan(skill).all(1)).any():
        return Verdict("No verdict: no gauge has a changing flow on record in this period.", [])
    sign, count, (size, unit) = clear_sign(scores)[scored], int(scored.sum()), step_size(step_s)
    has_interval = ~np.isnan(by_gauge_and_lead(scores, "skill_low")[scored]).all(0)

    details, headline = [], _headline(skill[scored], sign if has_interval.any() else None, step_s)
    shown = scores[scores.lead == lead][["skill", "nse", "persistence_nse"]].dropna().median()
    if shown.notna().all():
        details.append(
            f"At {lead * size:g} {unit} ahead, the {'median gauge' if count > 1 else 'forecast'}'s squared error is "
            f"{error_against_persistence(shown.skill)}. "
            f"{'Median ' * (count > 1)}NSE is {shown.nse:.2f}, against {shown.persistence_nse:.2f} for persistence."
        )
    if count < len(ids):
        details.append(f"Only {count} of the {len(ids)} gauges could be scored.")
    if count > 1 and has_interval.any():
        ever, mostly = (sign > 0).any(1), bool(_where_and_when(sign > 0, step_s))
        exceptions = {
            "Clearly better at one lead or more": ever & (not mostly),
            "Not clearly better at any lead": ~ever & mostly,
            "Clearly worse at one lead or more": (sign < 0).any(1),
        }
        details += [f"{words}: {listed(list(ids[scored][own]))}." for words, own in exceptions.items() if own.any()]
    if has_interval.any() and not has_interval.all():
        details.append(f"The record is too short to be sure at {spans(~has_interval, step_s)} ahead.")
    if "coverage" in scores and not np.isnan(covered := overall_coverage(scores)):
        details.append(f"The 5\N{EN DASH}95% band held {covered:.0%} of the observations; it should hold 90%.")
    return Verdict(headline, details)
