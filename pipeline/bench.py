"""Time a model's training step, beside its literal baseline if it has one. Ends with one line of JSON."""

import json

from pipeline import cli
from pipeline.conf.bench import BenchSettings


def main(settings: BenchSettings, _: list[str]) -> None:
    from hpc.group import choose_device
    from hpc.ranks import Placement
    from pipeline.benchmark.baseline import beside_baseline
    from pipeline.benchmark.step_time import time_step

    result, literal_baseline = time_step(settings, choose_device(settings.device, Placement()))
    if settings.baseline and literal_baseline:
        result |= beside_baseline(settings, literal_baseline, result)
    cli.say(json.dumps(result))


if __name__ == "__main__":
    cli.run(__doc__, BenchSettings, main)
