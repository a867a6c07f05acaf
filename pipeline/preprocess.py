"""Turn a basin's raw files into a graph and time shards. Under srun or mpiexec, the ranks share the forcing."""

from pathlib import Path

from hpc.mpi import Team
from pipeline import cli
from pipeline.conf.load import split_arguments
from pipeline.conf.settings import PreparingSettings
from pipeline.fetching.missing import require_raw_files
from pipeline.sources.simulated import is_simulated


def main(settings: PreparingSettings, arguments: list[str]) -> None:
    if settings.launches:
        from pipeline.launch import launch

        return launch(["preprocess"], settings, arguments)
    require_raw_files(settings.basin, arguments)
    from pipeline.data.trained_runs import guard_trained_runs
    from pipeline.preparation.network import PICTURE
    from pipeline.preparation.prepare import prepare

    typed, folder = split_arguments(arguments), settings.basin_folder

    def approve_graph(graph_file: Path) -> None:
        guard_trained_runs(folder, graph_file, typed, settings.replace_graph, cli.say)

    prepare(settings.basin, typed, folder, Team(), cli.say, approve_graph)
    cli.say(f"before training, look at {settings.basin_folder / PICTURE}")
    cli.say(f"prepared {settings.basin_folder}" + (" from simulated data" if is_simulated(settings.basin) else ""))


if __name__ == "__main__":
    cli.run(__doc__, PreparingSettings, main)
