"""Forecast every step of the test period with a trained run, then stitch, score and report. On one rank or many."""

import contextlib

from hpc.lock import FolderLock
from pipeline import cli
from pipeline.conf.settings import Settings


def main(settings: Settings, arguments: list[str]) -> None:
    if settings.launches:
        from pipeline.launch import launch

        return launch(["evaluate"], settings, arguments)
    from hpc.group import process_group
    from pipeline.files import remove_partials, write_csv
    from pipeline.inference.attention import ATTENTION, attention
    from pipeline.inference.hindcast import checked_runs, hindcast
    from pipeline.inference.netcdf import write_attention, write_forecasts, write_stitched
    from pipeline.report.run_report import FILES, write_report
    from pipeline.report.scores import headline, lead_scores, summary_scores

    settings = settings.with_trained_run()
    folder = settings.run_folder / settings.evaluate.subfolder
    with contextlib.ExitStack() as stack:
        with process_group(settings.device, settings.timeout_minutes) as group:
            runs, prepared = checked_runs(settings)  # before the lock, so that a mistyped run leaves no folder
            if group.rank == 0:
                for remark in prepared.remarks(settings.basin):
                    cli.say(remark)
                stack.enter_context(FolderLock(settings.run_folder))
            cast = hindcast(settings, runs, prepared, group)
        if cast is None:
            return None
        by_lead, summary = lead_scores(cast), summary_scores(cast)
        folder.mkdir(exist_ok=True)
        remove_partials(folder)
        for name in (*FILES, ATTENTION):  # so that a fault leaves no old report beside new scores
            (folder / name).unlink(missing_ok=True)
        write_forecasts(folder / "forecasts.nc", cast)
        write_stitched(folder / "stitched.nc", cast)
        write_csv(folder / "summary.csv", summary)
        write_csv(folder / "scores.csv", by_lead)
        cli.say(headline(cast, by_lead, summary))
        cli.say(f"wrote forecasts.nc, stitched.nc, scores.csv and summary.csv to {folder}")

        if maps := attention(settings, runs[0], prepared, cast.issue_steps, group.device):
            write_attention(folder / ATTENTION, maps, cast)
        verdict = write_report(folder, settings, runs[0], prepared, cast, by_lead, maps)
    cli.say(f"{verdict.headline}\nwrote {f'{ATTENTION}, ' * bool(maps)}the figures and {folder / FILES[0]}")


if __name__ == "__main__":
    cli.run(__doc__, Settings, main)
