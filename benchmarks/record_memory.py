"""Peak memory and speed of train and evaluate, for a simulated hourly record and for one ten times as long.

    python benchmarks/record_memory.py FOLDER [key=value ...]

The basin has about 500 nodes and 6 gauges. It is prepared in FOLDER and kept there. Needs GNU time.
"""

import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

DAYS = {"train": 365, "val": 90, "test": 180}
BASIN = ["basin=demo", "basin.simulation.area_km2=8000", "basin.simulation.gauges=6"]
BUDGET = ["train.epochs=2", "train.epoch_steps=10", "device=cpu", "run=measured"]


def periods(times: int) -> list[str]:
    arguments = []
    first = date(2001, 1, 1)
    for name, days in DAYS.items():
        following = first + timedelta(times * days)
        arguments.append(f"basin.periods.{name}=[{first},{following - timedelta(1)}]")
        first = following
    return arguments


def measure(command: str, arguments: list[str]) -> str:
    timed = ["/usr/bin/time", "-f", "%M %e", sys.executable, "-m", f"pipeline.{command}", *arguments]
    kilobytes, seconds = subprocess.run(timed, check=True, capture_output=True, text=True).stderr.split()[-2:]
    return f"{command} {int(kilobytes) / 1024:.0f} MB in {float(seconds):.0f} s"


if __name__ == "__main__":
    for times in (1, 10):
        folder = Path(sys.argv[1]) / f"x{times}"
        arguments = [*BASIN, *periods(times), f"data={folder}", f"out={folder}/out"]
        if not (folder / "out/demo/graph.h5").exists():
            measure("simulate", arguments)
            measure("preprocess", arguments)
        run = folder / "out/demo/runs/measured"
        shutil.rmtree(run, ignore_errors=True)
        figures = [measure(command, [*arguments, *BUDGET, *sys.argv[2:]]) for command in ("train", "evaluate")]
        rate = pd.read_csv(run / "history.csv").windows_per_s.iloc[-1]
        print(f"{times} x: {', '.join(figures)}; {rate:.2f} windows/s in the second epoch", flush=True)
