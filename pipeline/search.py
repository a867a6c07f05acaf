"""Search for good settings with Optuna, which stops poor runs early. Runs are ranked on the validation period."""

import functools
import signal
from pathlib import Path

from hpc.signals import StopRequest
from pipeline import cli
from pipeline.conf.settings import SearchSettings


def main(settings: SearchSettings, arguments: list[str], stop: StopRequest | None = None) -> Path:
    from pipeline.experiments.search import launch_workers, work

    if settings.launches:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # there is nothing to save here
        launch_workers(settings, arguments)
    else:
        work(settings, arguments, stop or StopRequest())
    return settings.search_folder


if __name__ == "__main__":
    cli.run(__doc__, SearchSettings, functools.partial(main, stop=StopRequest()))
