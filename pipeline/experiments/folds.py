"""What each fold of a cross-validation leaves out, as the arguments of its run."""

import numpy as np

from pipeline import cli
from pipeline.conf.load import as_argument
from pipeline.conf.settings import CrossValidationSettings, Settings
from pipeline.data.discharge import gauge_mask, visible_discharge
from pipeline.data.groups import outlet_gauges
from pipeline.data.region import with_own_gauges
from pipeline.errors import InputError
from pipeline.sweeps import job_arguments
from pipeline.training.run import prepared_for

_OWN_KEYS = ("by", "folds", "collect")


def fold_arguments(settings: CrossValidationSettings, arguments: list[str]) -> list[list[str]]:
    for key in ("sweep", "weights", "places"):
        if getattr(settings, key):
            raise InputError(f"{key}: has no place in a cross-validation")
    if settings.evaluate.ensemble:
        raise InputError("evaluate.ensemble: has no place in a cross-validation; its runs have seen the folds")
    if settings.by == "time":
        if settings.evaluate.period != "test":
            raise InputError("evaluate.period: by=time scores each fold on the stretch that it left out")
        left_out = [f"basin.periods.fold=[{number},{settings.folds}]" for number in range(1, settings.folds + 1)]
    else:
        left_out = [f"train.withhold={as_argument([*settings.train.withhold, *own])}" for own in _withheld(settings)]
    common = job_arguments(arguments, also_without=_OWN_KEYS)
    folds = [
        [*common, own, f"run={settings.run_name}-{settings.by}-{number}of{settings.folds}"]
        for number, own in enumerate(left_out, 1)
    ]
    for fold in folds:
        cli.settings_of(Settings, fold)  # so that no fold fails after the others have trained
    return folds


def _withheld(settings: CrossValidationSettings) -> list[list[str]]:
    """Each fold's gauges. They are shuffled in one fixed way, so that all seeds and models meet the same."""
    files = prepared_for(settings)
    units: list[list[str]] = []  # what is left out together
    for own, prepared in zip(with_own_gauges(settings, [own.graph.gauges.id for own in files]), files, strict=True):
        gauges = prepared.graph.gauges
        has_record = ~np.isnan(visible_discharge(prepared, own.basin, "test")).all(0)
        has_record &= ~gauge_mask(gauges.id, own.train.withhold, "train.withhold")
        if settings.by == "gauge":
            unit = np.arange(len(gauges.id))
        else:
            unit = np.zeros(len(gauges.id), int) if settings.region else outlet_gauges(gauges)
        names = f"{own.basin.name}/" + gauges.id if settings.region else gauges.id
        units += [names[has_record & (unit == number)].tolist() for number in np.unique(unit[has_record])]
    if len(units) < settings.folds:
        what = "gauges" if settings.by == "gauge" else "basins" if settings.region else "separate rivers"
        raise InputError(
            f"folds={settings.folds}: by={settings.by} needs as many {what} with a record, not {len(units)}"
        )
    order = np.random.default_rng(0).permutation(len(units))
    return [
        [name for at in sorted(order[fold :: settings.folds]) for name in units[at]] for fold in range(settings.folds)
    ]
