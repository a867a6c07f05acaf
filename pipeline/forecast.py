"""Issue one forecast with a trained run, from recent raw files and a rain forecast."""

from pipeline import cli
from pipeline.conf.load import split_arguments
from pipeline.conf.settings import ForecastSettings


def main(settings: ForecastSettings, arguments: list[str]) -> None:
    from hpc.group import choose_device
    from hpc.ranks import Placement
    from pipeline.inference.live import issue
    from pipeline.report.bulletin import write_bulletin

    device = choose_device(settings.device, Placement())
    live = issue(settings.with_trained_run(), list(split_arguments(arguments)), device)
    cli.say(write_bulletin(live))


if __name__ == "__main__":
    cli.run(__doc__, ForecastSettings, main)
