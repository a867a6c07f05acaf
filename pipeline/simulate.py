"""Write the raw files of a simulated basin: demo, crb_sim or dsmrb_sim."""

from pipeline import cli
from pipeline.conf.settings import Settings


def main(settings: Settings, _: list[str]) -> None:
    from pipeline.simulation.raw_files import simulate

    cli.say(f"wrote simulated raw files to {simulate(settings.basin, cli.say)}")


if __name__ == "__main__":
    cli.run(__doc__, Settings, main)
