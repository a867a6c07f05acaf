"""Issue one forecast with a trained run, from recent raw files and a rain forecast."""

from pathlib import Path

from pipeline import cli
from pipeline.conf.load import split_arguments
from pipeline.conf.settings import ForecastSettings


def main(settings: ForecastSettings, arguments: list[str]) -> Path:
    from pipeline.forecasting import forecast

    return forecast(settings, list(split_arguments(arguments)))


if __name__ == "__main__":
    cli.run(__doc__, ForecastSettings, main)
