"""Issue one forecast with a trained run, from recent raw files and a rain forecast."""

from pipeline import cli
from pipeline.conf.settings import ForecastSettings


def main(settings: ForecastSettings, _: list[str]) -> None:
    from hpc.group import choose_device
    from hpc.ranks import Placement
    from pipeline.inference.live import issue
    from pipeline.report.bulletin import write_bulletin

    cli.say(write_bulletin(issue(settings.with_trained_run(), choose_device(settings.device, Placement()))))


if __name__ == "__main__":
    cli.run(__doc__, ForecastSettings, main)
