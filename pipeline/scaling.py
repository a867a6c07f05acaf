"""Time training over several GPU counts, and write a report fit for an allocation request."""

from pipeline import cli
from pipeline.conf.settings import ScalingSettings


def main(settings: ScalingSettings, arguments: list[str]) -> None:
    from pipeline.benchmark.scaling_sweep import run_sweep

    run_sweep(settings, arguments)


if __name__ == "__main__":
    cli.run(__doc__, ScalingSettings, main)
