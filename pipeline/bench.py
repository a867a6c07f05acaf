"""Time a model's training step. Ends with one line of JSON."""

import json

from pipeline import cli
from pipeline.conf.bench import BenchSettings


def main(settings: BenchSettings, _: list[str]) -> None:
    from hpc.group import choose_device
    from hpc.ranks import Placement
    from pipeline.training.benchmark import time_step

    cli.say(json.dumps(time_step(settings, choose_device(settings.device, Placement()))))


if __name__ == "__main__":
    cli.run(__doc__, BenchSettings, main)
