"""Train a model: alone, under torchrun or srun, or with launcher=local or launcher=slurm. A rerun resumes."""

import signal

from hpc.shutdown import leave
from hpc.signals import StopRequest, requeue
from pipeline import cli
from pipeline.conf.settings import Settings


def main(settings: Settings, arguments: list[str]) -> None:
    if settings.launches:
        from pipeline.launch import launch

        return launch(["train"], settings, arguments)
    stop = StopRequest()  # before torch, whose import takes long enough to be hit by a signal
    from hpc.group import process_group
    from pipeline.training.trainer import train

    with process_group(settings.device, settings.timeout_minutes) as group:
        finished = train(settings, group, stop, cli.say)
        if not finished:
            group.from_first(lambda: cli.say(requeue()))
    if not finished:
        leave(128 + signal.SIGTERM)  # so that jobs which depend on this one do not start


if __name__ == "__main__":
    cli.run(__doc__, Settings, main)
