"""Submit preprocess, train and evaluate as Slurm jobs that depend on each other."""

from pipeline import cli
from pipeline.conf.settings import Settings


def main(settings: Settings, arguments: list[str]) -> None:
    from pipeline.launch import launch

    launcher = "local" if settings.launcher == "local" else "slurm"
    launch(["preprocess", "train", "evaluate"], settings.model_copy(update={"launcher": launcher}), arguments)


if __name__ == "__main__":
    cli.run(__doc__, Settings, main)
