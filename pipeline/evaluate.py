"""Forecast every step of the test period with a trained run, then stitch, score and report. On one rank or many."""

from pipeline import cli
from pipeline.conf.settings import Settings


def main(settings: Settings, arguments: list[str]) -> None:
    if settings.launches:
        from pipeline.launch import launch

        return launch(["evaluate"], settings, arguments)
    from pipeline.evaluation import evaluate

    return evaluate(settings, arguments)


if __name__ == "__main__":
    cli.run(__doc__, Settings, main)
