"""Time and peak memory of preprocessing, for a simulated record and for one ten times as long.

Each has a rain grid and a table of 40 temperature zones, so both readers are measured.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio

ZONES = 40


def measure(folder: Path, years: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    arguments = ["basin=demo", f"data={folder}", f"out={folder}/out", "basin.terrain.cell_km=2"]
    arguments.append(f"basin.periods.train=[{2021 - years}-08-01,2020-12-31]")
    subprocess.run([sys.executable, "-m", "pipeline.simulate", *arguments], check=True, capture_output=True)
    with rasterio.open(folder / "demo/dem.tif") as dem, rasterio.open(folder / "zones.tif", "w", **dem.profile) as file:
        file.write(np.indices(dem.shape)[0] % ZONES + 1, 1)
    hours = pd.date_range(f"{2021 - years}-07-01", "2021-08-01", freq="h", name="time")
    degrees = np.random.default_rng(0).normal(10, 5, (len(hours), ZONES)).round(1)
    pd.DataFrame(degrees, hours, range(1, ZONES + 1)).to_csv(folder / "temperature.csv")
    table = {"file": folder / "temperature.csv", "zones": folder / "zones.tif", "units": "degC", "timezone": "UTC"}
    arguments += [f"basin.forcing.temperature.{key}={value}" for key, value in table.items()]

    started = time.perf_counter()
    command = ["/usr/bin/time", "-f", "%M", sys.executable, "-m", "pipeline.preprocess", *arguments]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024


if __name__ == "__main__":
    for length in (4, 40):
        with tempfile.TemporaryDirectory() as scratch:
            seconds, megabytes = measure(Path(scratch), length)
        print(f"{length} years: {seconds:.0f} s, {megabytes:.0f} MB")
