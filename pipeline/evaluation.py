"""The steps of `thalweg evaluate`: a hindcast, its scores and its report."""

import contextlib
import shutil
from pathlib import Path

import torch

from hpc.console import say
from hpc.group import process_group
from hpc.lock import FolderLock
from pipeline import cli
from pipeline.conf.settings import Settings
from pipeline.files import write_csv
from pipeline.inference.attention import attention
from pipeline.inference.flood import largest_flood
from pipeline.inference.forecaster import Forecaster, forecasters_of, know_the_river
from pipeline.inference.hindcast import hindcast, require_fair
from pipeline.inference.netcdf import ATTENTION, STITCHED, write_attention, write_stitched
from pipeline.inference.places import PLACES
from pipeline.inference.runs import load_runs
from pipeline.metrics.tables import lead_scores, summary_scores
from pipeline.preparation.edits import require_unedited
from pipeline.report.headline import headline, placed
from pipeline.report.page import REPORT
from pipeline.report.run_report import write_report
from pipeline.store.prepared import Prepared, open_prepared


def checked(
    settings: Settings, arguments: list[str], device: torch.device
) -> tuple[Settings, list[Forecaster], Prepared]:
    """The runs to evaluate and the files that they belong to. Periods that were given to training hold here too."""
    settings = settings.with_trained_run()
    prepared = open_prepared(settings.basin_folder)
    runs = load_runs(settings, prepared.graph)
    if of_run := runs[0].checkpoint.period_arguments:
        settings = settings.model_copy(update={"basin": cli.settings_of(Settings, [*of_run, *arguments]).basin})
    prepared.require_matching(settings.basin)
    forecasters = forecasters_of(runs, prepared.graph, device, settings)
    for forecaster in forecasters:
        require_fair(settings, forecaster, prepared)
    return settings, forecasters, prepared


def evaluate(settings: Settings, arguments: list[str]) -> None:
    """New results gather in a hidden folder, and replace the old ones only when all are whole."""
    with contextlib.ExitStack() as stack:
        with process_group(settings.device, settings.timeout_minutes) as group:
            settings, forecasters, prepared = checked(settings, arguments, group.device)
            group.from_first(lambda: require_unedited(settings.basin, prepared))
            staging = settings.run_folder / ".staging"
            if group.rank == 0:
                for remark in prepared.remarks(settings.basin):
                    say(remark)
                stack.enter_context(FolderLock(settings.run_folder))
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                stack.callback(shutil.rmtree, staging, ignore_errors=True)
            group.wait_for_all()
            cast = stack.enter_context(hindcast(settings, forecasters, prepared, group, staging))
        if cast is None:
            return

        by_lead = lead_scores(cast)
        write_stitched(staging / STITCHED, cast)
        write_csv(staging / "scores.csv", by_lead)
        cast = cast.without_places()  # all that follows is about scores
        by_lead = by_lead[by_lead.gauge.isin(cast.gauge_ids)]
        summary = summary_scores(cast)
        write_csv(staging / "summary.csv", summary)
        say(headline(cast, by_lead, summary))
        if forecasters[0].places:
            places = forecasters[0].places.listing(prepared.graph)
            write_csv(staging / PLACES, places)
            say(placed(places))
        folder = settings.run_folder / settings.evaluate.subfolder
        try:
            maps = attention(settings, forecasters[0], prepared, cast.issue_steps)
            if maps:
                write_attention(staging / ATTENTION, maps, cast)
            flood = largest_flood(settings, forecasters, prepared, cast) if know_the_river(forecasters) else None
            verdict = write_report(staging, settings, forecasters[0].run, prepared, cast, by_lead, maps, flood)
        except Exception:
            if not (folder / "scores.csv").exists():  # scores without a report are better than none
                _publish(staging, folder)
            raise
        _publish(staging, folder)
    say(f"{verdict.headline}\nwrote the forecasts, scores.csv, summary.csv, the figures and {folder / REPORT}")


def _publish(staging: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in (ATTENTION, PLACES):  # not every evaluation has them
        (folder / name).unlink(missing_ok=True)
    for path in staging.iterdir():
        path.replace(folder / path.name)
