"""Put evaluated runs side by side: mean and spread over seeds, on the same issue times, by flow regime."""

from pipeline import cli
from pipeline.conf.settings import CompareSettings


def main(settings: CompareSettings, _: list[str]) -> None:
    from pipeline.files import write_csv
    from pipeline.report.compare import compare, headline

    comparison, folder = compare(settings), settings.out / settings.basin.name / "compare" / settings.name
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "compare.csv", comparison.table)
    cli.say(f"{headline(comparison)}\nwrote compare.csv to {folder}")


if __name__ == "__main__":
    cli.run(__doc__, CompareSettings, main)
