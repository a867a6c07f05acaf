"""NeuralHydrology's standard LSTM on a large sample, on one core: test NSE after a budget of CPU time.

    python benchmarks/neuralhydrology_peer.py camels_daymet WORK_FOLDER --minutes 2 8 30

Each budget is a run of its own, whose learning rate falls towards its end. The test period is scored once for each.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import torch
import xarray as xr
import yaml
from neuralhydrology.evaluation import get_tester
from neuralhydrology.training.basetrainer import BaseTrainer
from neuralhydrology.utils.config import Config

MM_PER_DAY_OF_M3S_PER_KM2 = 86.4
ROUNDS = 10  # NeuralHydrology changes its learning rate only between epochs, so a run is cut into so many short ones
TIMING_UPDATES = 3


def write_dataset(source: Path, work: Path) -> dict:
    """The basin's tables in NeuralHydrology's generic layout. Returns the settings that describe them."""
    basin = yaml.safe_load((source / "basin.yaml").read_text())
    gauges = pd.read_csv(source / "gauges.csv", dtype={"id": str}).set_index("id")
    tables = {name: pd.read_parquet(source / f"{name}.parquet") for name in [*basin["forcing"], "discharge"]}
    tables["discharge"] *= MM_PER_DAY_OF_M3S_PER_KM2 / gauges.area_km2
    for folder in ("time_series", "attributes"):
        (work / folder).mkdir(parents=True, exist_ok=True)
    for gauge in gauges.index:
        series = pd.DataFrame({name: table[gauge] for name, table in tables.items()}).rename_axis("date")
        xr.Dataset.from_dataframe(series).to_netcdf(work / f"time_series/{gauge}.nc")
    attributes = pd.read_csv(source / "attributes.csv", dtype={"id": str}).set_index("id").join(gauges.area_km2)
    attributes = attributes.fillna(attributes.mean()).loc[:, attributes.std() > 0]
    attributes.to_csv(work / "attributes/all.csv")
    (work / "all.txt").write_text("\n".join(gauges.index))
    (work / "scored.txt").write_text("\n".join(gauges.index[gauges.in_531]))
    dates = {
        f"{period}_{end}_date": f"{day:%d/%m/%Y}"
        for period in ("train", "test")
        for end, day in zip(("start", "end"), basin["periods"][period], strict=True)
    }
    return dates | {
        "dataset": "generic",
        "data_dir": work,
        "run_dir": work,
        "train_basin_file": work / "all.txt",
        "validation_basin_file": work / "scored.txt",
        "test_basin_file": work / "scored.txt",
        "dynamic_inputs": list(basin["forcing"]),
        "static_attributes": list(attributes),
        "target_variables": ["discharge"],
        "clip_targets_to_zero": ["discharge"],
    }


def trained(dataset: dict, name: str, updates: int) -> tuple[Config, float, float]:
    """The run's settings, and the CPU seconds of its start and of its updates."""
    lstm = {"model": "cudalstm", "head": "regression", "hidden_size": 64, "initial_forget_bias": 3}
    lstm |= {"output_dropout": 0.4, "output_activation": "linear", "seq_length": 365, "predict_last_n": 1}
    learning = {"optimizer": "Adam", "loss": "NSE", "batch_size": 256, "clip_gradient_norm": 1}
    learning |= {"learning_rate": {0: 5e-3, 6: 2e-3, 9: 5e-4}, "epochs": ROUNDS, "max_updates_per_epoch": updates}
    running = {"device": "cpu", "seed": 0, "num_workers": 0, "log_tensorboard": False, "verbose": 0}
    config = Config(dataset | lstm | learning | running | {"experiment_name": name, "save_weights_every": ROUNDS})
    started = time.process_time()
    trainer = BaseTrainer(config)
    trainer.initialize_training()
    ready = time.process_time()
    trainer.train_and_validate()
    return config, ready - started, time.process_time() - ready


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder of camels_daymet")
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 8, 30])
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # without it, the LSTM's backward pass is several times slower
    dataset = write_dataset(options.source, options.work.resolve())
    _, _, seconds = trained(dataset, "timing", TIMING_UPDATES)
    seconds_per_round_update = seconds / TIMING_UPDATES

    for minutes in options.minutes:
        updates = round(60 * minutes / seconds_per_round_update)
        config, start_s, updates_s = trained(dataset, f"minutes-{minutes:g}", updates)
        seconds_per_round_update = updates_s / updates
        started = time.process_time()
        tester = get_tester(config, config.run_dir, "test", init_model=True)
        results = tester.evaluate(save_results=False, metrics=["NSE"])
        nse = pd.Series({gauge: result["1D"]["NSE"] for gauge, result in results.items()}, name="nse")
        nse.to_csv(options.work / f"nse-{minutes:g}.csv", index_label="gauge")
        print(
            f"{ROUNDS * updates} updates in {(start_s + updates_s) / 60:.1f} CPU minutes: median test NSE "
            f"{nse.median():.3f}; its hindcast took {time.process_time() - started:.0f} CPU s",
            flush=True,
        )


if __name__ == "__main__":
    main()
