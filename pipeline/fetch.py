"""Download the raw files of a US basin from the public archives. Run it again to resume."""

from pipeline import cli
from pipeline.conf.settings import PreparingSettings
from pipeline.errors import InputError


def main(settings: PreparingSettings, _: list[str]) -> None:
    if settings.launches:
        raise InputError("pipeline.fetch runs where it is started; leave out launcher, nodes, sweep and dry_run")
    from pipeline.fetching.download import download

    basins = [own.basin for own in settings.by_basin()]
    for basin in [basin for basin in basins if basin.fetch] or basins:  # a region may also have the user's own
        cli.say(f"fetched {download(basin, cli.say)}")


if __name__ == "__main__":
    cli.run(__doc__, PreparingSettings, main)
