"""Submit preprocess, train and evaluate as Slurm jobs that depend on each other."""

from pipeline import cli
from pipeline.conf.settings import PreparingSettings


def main(settings: PreparingSettings, arguments: list[str]) -> None:
    from pipeline.launch import launch

    launcher = "local" if settings.launcher == "local" else "slurm"
    launch(["preprocess", "train", "evaluate"], settings.model_copy(update={"launcher": launcher}), arguments)


if __name__ == "__main__":
    cli.run(__doc__, PreparingSettings, main)
