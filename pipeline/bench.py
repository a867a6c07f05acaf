"""Time a model's training step, and HydroGAT's beside its literal baseline. Ends with one line of JSON."""

import json

from pipeline import cli
from pipeline.conf.bench import BenchSettings


def main(settings: BenchSettings, _: list[str]) -> None:
    from hpc.group import choose_device
    from hpc.ranks import Placement
    from pipeline.training.benchmark import beside_baseline, time_step

    result = time_step(settings, choose_device(settings.device, Placement()))
    if settings.baseline and settings.model.name == "hydrogat":
        result |= beside_baseline(settings, result, cli.say)
    cli.say(json.dumps(result))


if __name__ == "__main__":
    cli.run(__doc__, BenchSettings, main)
