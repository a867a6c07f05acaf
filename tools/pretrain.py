"""Rebuild the packaged weights from caravan_us. docs/pretrained.md is their model card.

    python tools/pretrain.py CARAVAN_US_FOLDER WORK_FOLDER [key=value ...]

Weights that only ever saw ERA5-Land on lone catchments would lean on its biases, and know no confluence. So they are
trained on a region of altered copies of the catchments. Further arguments go to `train`.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy import signal

from pipeline import api
from pipeline.data.checkpoint import BEST, PRETRAINED_FILE, load_checkpoint, save_checkpoint
from pipeline.data.network import position_km

# Every fifth catchment by id is left out, so that the model card can score catchments that the weights never saw.
LEFT_OUT_EVERY = 5
# 1989 to 1999, the usual test period of CAMELS, is not trained on.
PERIODS = {
    "train": ["1999-10-01", "2014-09-30"],
    "val": ["1985-10-01", "1989-09-30"],
    "test": ["1989-10-01", "1999-09-30"],
}
TRAINING = [
    *("model.gauge_weights=false", "model.signatures=true", "model.width=64", "model.members=2"),
    *("train.batch=2", "train.epochs=10", "train.epoch_steps=1000", "train.lr=0.006", "train.weight_decay=0.05"),
    "train.val_windows=200",
]
MOST_SNOW_SHARE = 0.15  # of the precipitation, in a copy without temperature
GAUGES_PER_RIVER = 8
LAKE_SHARE = 0.15


@dataclass(frozen=True)
class Copy:
    has_temperature: bool = True
    has_positions: bool = True
    has_confluences: bool = False


COPIES = [
    Copy(),
    Copy(),
    Copy(has_positions=False),
    Copy(has_temperature=False),
    Copy(has_temperature=False, has_positions=False),
    Copy(has_confluences=True),
    Copy(has_confluences=True),
    Copy(has_confluences=True, has_temperature=False),
]


def altered_rain(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One catchment's rain as another product might give it: biased, with less drizzle, and in other days."""
    sharper = rain ** rng.uniform(1, 1.25)
    sharper *= rain.sum() / sharper.sum() * rng.lognormal(0, 0.12)
    shift_days = rng.uniform(-0.4, 0.4)
    moved = sharper * rng.beta(abs(shift_days) + 1e-3, 1 - abs(shift_days), len(rain))  # a shower falls on one side
    return sharper - moved + np.roll(moved, 1 if shift_days > 0 else -1)


def through_store(flow: pd.Series, mean_days: float) -> pd.Series:
    """Delayed and spread by a linear store. A gap in the record stays a gap."""
    kept = mean_days / (1 + mean_days)
    filled = flow.interpolate(limit_direction="both")
    return pd.Series(signal.lfilter([1 - kept], [1, -kept], filled), flow.index).where(flow.notna())


def join_into_rivers(gauges: pd.DataFrame, flow: pd.DataFrame, rng: np.random.Generator) -> None:
    """Make neighbouring catchments drain into each other, in place, with made-up reaches between them."""
    gauges["downstream_id"], gauges["downstream_km"] = "", np.nan
    place_km = pd.DataFrame(position_km(gauges.lon.to_numpy(), gauges.lat.to_numpy()), gauges.index)
    while len(place_km):
        distance_km = ((place_km - place_km.iloc[rng.integers(len(place_km))]) ** 2).sum(axis=1)
        river = distance_km.nsmallest(GAUGES_PER_RIVER).index
        place_km = place_km.drop(river)
        for number in range(len(river) - 1, 0, -1):  # headwaters first
            upper, lower = river[number], river[rng.integers(max(0, number - 3), number)]
            reach_km, celerity_m_s = rng.uniform(10, 120), rng.lognormal(0.2, 0.4)
            days = reach_km / (86.4 * celerity_m_s)
            flow[lower] += through_store(through_store(flow[upper], days / 2), days / 2)
            gauges.loc[lower, "area_km2"] += gauges.area_km2[upper]
            gauges.loc[upper, ["downstream_id", "downstream_km"]] = lower, reach_km


def write_copy(folder: Path, copy: Copy, gauges: pd.DataFrame, series: dict[str, pd.DataFrame], seed: int) -> None:
    rng = np.random.default_rng(seed)
    if not copy.has_temperature:  # snow cannot be forecast without it, and would only teach the model to hedge
        snow_share = series["rain"].where(series["temperature"] < 0).sum() / series["rain"].sum()
        gauges = gauges[snow_share[gauges.index] < MOST_SNOW_SHARE]
    gauges = gauges.copy()
    rain, temperature, flow = (
        series[name][gauges.index].astype(float) for name in ("rain", "temperature", "discharge")
    )
    tables = {"rain": rain.apply(lambda own: altered_rain(own.to_numpy(), rng))}
    if copy.has_temperature:
        tables["temperature"] = temperature + rng.normal(0, 1, len(gauges))
    for gauge in gauges.index[rng.random(len(gauges)) < LAKE_SHARE]:  # the sample has few slow rivers
        flow[gauge] = through_store(flow[gauge], rng.lognormal(1.5, 1))
    if copy.has_confluences:
        join_into_rivers(gauges, flow, rng)

    folder.mkdir(parents=True, exist_ok=True)
    gauges.drop(columns=[] if copy.has_positions else ["lon", "lat"]).to_csv(folder / "gauges.csv")
    for name, table in (tables | {"discharge": flow}).items():
        table.round(4).to_parquet(folder / f"{name}.parquet")
    units = {"rain": "mm", "temperature": "degC"}
    basin = {
        "name": folder.name,
        "step": "1d",
        "gauges": {"file": "gauges.csv"},
        "discharge": {"file": "discharge.parquet", "units": "m3/s"},
        "forcing": {name: {"file": f"{name}.parquet", "zones": "gauges", "units": units[name]} for name in tables},
        "trust": {check: ["all"] for check in ("spikes", "shifts", "balance", "timing")},  # the faults are meant
        "periods": PERIODS,
        "window": {"past": 30, "future": 7},
    }
    (folder / "basin.yaml").write_text(yaml.safe_dump(basin, sort_keys=False))


def package(run: Path, gauges: pd.DataFrame, path: Path) -> None:
    """Keep what another basin needs, and the real catchments that the weights have seen in place of their copies."""
    whole = load_checkpoint(run / BEST)
    stretch = whole.band_stretch_of_all.median(0, keepdim=True).values
    seen = {"basin": "caravan_us", "dates": [PERIODS["train"], PERIODS["val"]], "id": gauges.index.tolist()}
    seen |= {name: gauges[name].tolist() for name in ("area_km2", "lon", "lat")}
    basin = whole.config["basin"] | {"name": "pretrained"}
    for section in (basin["gauges"], basin["discharge"], *basin["forcing"].values()):
        section["file"] = Path(section["file"]).name
    packaged = replace(
        whole.without_training_state(),
        config=whole.config | {"basin": basin},
        graph_fingerprint="",
        band_stretch=stretch,
        seen=[seen],
        other_basins=[],
        region="caravan_us",
    )
    save_checkpoint(path, packaged)


def main(source: Path, work: Path, arguments: list[str]) -> None:
    gauges = pd.read_csv(source / "gauges.csv", dtype={"id": str}, index_col="id").sort_index()
    gauges = gauges.drop(gauges.index[::LEFT_OUT_EVERY])[["lon", "lat", "area_km2"]]
    series = {name: pd.read_parquet(source / f"{name}.parquet") for name in ("rain", "temperature", "discharge")}
    for number, copy in enumerate(COPIES):
        write_copy(work / f"copy{number}", copy, gauges, series, seed=number)
    (work / "region.yaml").write_text(yaml.safe_dump({"name": "copies", "basins": ["copy*/basin.yaml"]}))
    region = [f"basin={work / 'region.yaml'}", f"out={work / 'out'}"]
    api.run("preprocess", *region)
    run = api.run("train", *region, *TRAINING, *arguments)
    package(run.folder, gauges, PRETRAINED_FILE)
    print(f"wrote {PRETRAINED_FILE}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
