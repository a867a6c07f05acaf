"""Morning after morning of live forecasts from faulty feeds, beside those from clean ones.

    python benchmarks/replay.py FOLDER basin=skjern/basin.yaml

It takes a prepared daily basin with temperatures, and forecasts the last 60 days of its test period with the packaged
weights. FOLDER gets a copy of the basin by sub-catchment, whose files hold a moving window of the record. The
ensemble is the rain that fell, times noise. The faults are seeded, and the last mornings have none.
"""

import contextlib
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
import yaml

from pipeline import api
from pipeline.cli import settings_of
from pipeline.conf.clock import times
from pipeline.conf.settings import ForecastSettings, Settings
from pipeline.inference.live import issue
from pipeline.notebook.datasets import UNITS
from pipeline.store.prepared import open_prepared

FAULTS = ("spike", "unit slip", "absent gauge", "late rain", "late temperature", "old hole", "half ensemble", "kill")
DAY = pd.Timedelta("1D")
KEPT_DAYS = 300  # too few to reach the shards from the later mornings
MEMBERS = 4
FUTURE = 7
# Kills itself just before it moves its n-th file into place.
KILLED_FORECAST = """
import itertools, os, runpy, signal, sys
moves, fatal = itertools.count(), int(sys.argv.pop(1))
def kill(event, _):
    if event == "os.rename" and next(moves) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
runpy.run_module("pipeline.forecast", run_name="__main__")
"""


class Replay:
    def __init__(self, folder: Path, arguments: list[str], mornings: int, seed: int) -> None:
        """Prepares the copy, on a record that ends before any forecast's history begins."""
        settings = settings_of(Settings, arguments)
        prepared = open_prepared(settings.basin_folder)
        graph, gauges, steps = prepared.graph, prepared.graph.gauges, np.array(prepared.steps)
        land = (graph.nearest_gauge()[:, None] == np.arange(len(gauges.id))) * graph.area_km2[:, None]
        series = {name: prepared.read_forcing(name, steps) @ (land / land.sum(0)) for name in settings.basin.forcing}
        days = pd.DatetimeIndex(times(steps, settings.basin.step_s), name="time")
        series["discharge"] = prepared.index.discharge
        self.record = {name: pd.DataFrame(values, days, gauges.id).round(4) for name, values in series.items()}
        self.mornings = pd.date_range(end=settings.basin.periods.span[1] - (FUTURE + 1) * DAY, periods=mornings)
        self.folder = folder
        self.rng = np.random.default_rng(seed)
        self.arguments = [f"basin={folder}", f"out={folder / 'out'}"]

        (folder / "weather").mkdir(parents=True)
        table = pd.DataFrame({name: getattr(gauges, name) for name in ("id", "area_km2", "lon", "lat")})
        table["downstream_id"] = np.where(gauges.downstream < 0, "", gauges.id[gauges.downstream])
        table.to_csv(folder / "gauges.csv", index=False)
        first, last = pd.Timestamp(settings.basin.periods.span[0]), self.mornings[0] - 280 * DAY
        edges = {"train": (first, last - 60 * DAY), "val": (last - 59 * DAY, last - 30 * DAY)}
        edges["test"] = (last - 29 * DAY, last)
        sources = {name: {"file": f"{name}.csv", "units": UNITS[name]} for name in series}
        basin = {
            "name": "replay",
            "step": "1d",
            "gauges": {"file": "gauges.csv"},
            "discharge": sources.pop("discharge"),
        }
        basin |= {"forcing": sources, "window": {"past": 10, "future": FUTURE}}
        basin["periods"] = {name: [str(day.date()) for day in own] for name, own in edges.items()}
        (folder / "basin.yaml").write_text(yaml.safe_dump(basin))
        self.write({name: table[:last] for name, table in self.record.items()})
        api.run("preprocess", *self.arguments)
        self.arguments += ["weights=pretrained", "device=cpu", f"rain_forecast.file={folder / 'weather'}"]
        is_closed = self.record["discharge"].loc[self.mornings].isna().all()
        self.arguments.append(f"basin.discharge.no_record=[{','.join(is_closed.index[is_closed])}]")

    def write(self, tables: dict[str, pd.DataFrame]) -> None:
        for name, table in tables.items():
            table.to_csv(self.folder / f"{name}.csv")

    def weather_run(self, day: pd.Timestamp) -> pd.DataFrame:
        """It reaches a few days beyond the horizon, so that it can stand in for its successor."""
        fell = self.record["rain"].reindex(pd.date_range(day + DAY, periods=FUTURE + 3, name="time")).fillna(0)
        noise = np.random.default_rng(day.toordinal()).lognormal(-0.125, 0.5, (MEMBERS, len(fell), 1))
        members = pd.concat({number: fell * own for number, own in enumerate(noise)}, names=["member"])
        run = members.rename_axis(columns="gauge").stack().round(2).rename("rain").reset_index()
        return run.assign(issue_time=day)

    def deliver(
        self, day: pd.Timestamp, faults: dict[str, tuple[pd.Timestamp, str, float]], days: int = KEPT_DAYS
    ) -> None:
        """One morning's files. Each fault has its first day, its gauge and its factor."""
        tables = {name: table[day - days * DAY : day].copy() for name, table in self.record.items()}
        runs = {start: self.weather_run(start) for start in pd.date_range(end=day, periods=5)}
        for fault, (since, gauge, factor) in faults.items():
            if fault == "spike":
                tables["discharge"].loc[since, gauge] *= 100
            elif fault == "unit slip":
                tables["discharge"].loc[since:, gauge] *= factor
            elif fault == "absent gauge":
                tables["discharge"] = tables["discharge"].rename(columns={gauge: "another"})
            elif fault == "late rain":
                tables["rain"] = tables["rain"][: since - DAY]
            elif fault == "late temperature":
                tables |= {name: own[: since - DAY] for name, own in tables.items() if UNITS[name] == "degC"}
            elif fault == "old hole":  # where the warm state is about to pass
                tables["rain"].loc[since - 259 * DAY : since - 256 * DAY] = np.nan
            elif fault == "half ensemble":
                runs[day] = runs[day].query("member == 0")
        self.write(tables)
        for path in (self.folder / "weather").iterdir():
            path.unlink()
        for start, run in runs.items():
            run.to_csv(self.folder / f"weather/{start:%F}.csv", index=False)

    def schedule(self, clean_mornings: int, kinds: tuple[str, ...], every: int) -> list[dict]:
        """The faults of each morning. A new one begins `every` so often, and lasts up to three days."""
        faulty = len(self.mornings) - clean_mornings
        by_morning: list[dict] = [{} for _ in self.mornings]
        starts = range(1, faulty, every)
        for start, fault in zip(starts, np.resize(self.rng.permutation(kinds), len(starts)).tolist(), strict=True):
            gauge = self.rng.choice(self.record["discharge"].loc[self.mornings[start]].dropna().index)
            factor = self.rng.choice([1000, 35.31, 1 / 35.31, 0.001])
            days = 1 if fault == "kill" else self.rng.integers(1, 4)
            for faults in by_morning[start : min(start + days, faulty)]:
                faults[fault] = (self.mornings[start], gauge, factor)
        return by_morning

    def undisturbed(self, day: pd.Timestamp) -> np.ndarray:
        """(gauges, leads, quantiles). It is never written, so its warm state comes from the shards every time."""
        self.deliver(day, {}, KEPT_DAYS + len(self.mornings))
        arguments = [*self.arguments, "run=undisturbed", f"issue_time={day:%F}"]
        return issue(settings_of(ForecastSettings, arguments), arguments, torch.device("cpu")).forecasts.quantiles[0]

    def kill_a_rerun(self) -> None:
        fatal_move = str(self.rng.integers(12))
        done = subprocess.run(
            [sys.executable, "-c", KILLED_FORECAST, fatal_move, *self.arguments, "issue_time=latest"],
            capture_output=True,
        )
        assert done.returncode == -signal.SIGKILL, done.stderr

    def issued_files(self) -> set[bytes]:
        run = self.folder / "out/replay/runs/pretrained"
        return {path.read_bytes() for path in run.rglob("forecast.nc") if ".partial" not in str(path)}


def main(
    folder: Path,
    arguments: list[str],
    mornings: int = 60,
    clean_mornings: int = 10,
    kinds: tuple[str, ...] = FAULTS,
    every: int = 2,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each morning. `off` is the largest factor between its median and the undisturbed one."""
    replay = Replay(folder, arguments, mornings, seed)
    rows, issued = [], set()
    for day, faults in zip(replay.mornings, replay.schedule(clean_mornings, kinds, every), strict=True):
        expected = replay.undisturbed(day)
        replay.deliver(day, faults)
        live: xr.Dataset = api.run("forecast", *replay.arguments, "issue_time=latest")
        issued |= replay.issued_files()
        if "kill" in faults:
            replay.kill_a_rerun()
            live = api.run("forecast", *replay.arguments, "issue_time=latest")
        band = live.discharge_quantile[0].to_numpy()
        ratio = band[..., 2] / expected[..., 2]
        row = {"day": live.issue_time.to_index()[0], "faults": ", ".join(faults), "status": live.status}
        row["off"] = np.maximum(ratio, 1 / ratio).max()
        row["widest"] = (np.ptp(band[:, 0], axis=-1) / np.ptp(expected[:, 0], axis=-1)).max()  # at the first lead
        rows.append(row | {"lost": len(issued - replay.issued_files())})
    return pd.DataFrame(rows).set_index("day")


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        table = main(Path(sys.argv[1]), sys.argv[2:])
    print(table.to_string(float_format="%.6f"))
