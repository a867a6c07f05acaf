"""Train on camels_daymet, and put its benchmark catchments' test NSE beside the published.

    python benchmarks/camels.py camels_daymet [key=value ...]

The basin must be prepared. Further arguments go to `train` and `evaluate`; give each a new `run`.
"""

import sys
import time
from pathlib import Path

import pandas as pd

from pipeline import api

PUBLISHED = ["hy2dl_lstm_daymet", "k24_lstm_ensemble", "k19_mhm", "k19_hbv", "k19_sacsma"]

source = Path(sys.argv[1])
arguments = [f"basin={source}", *sys.argv[2:]]
api.run("train", *arguments)
minutes = time.process_time() / 60  # with the start of Python and torch
with_flow, without_flow = (api.run("evaluate", *arguments, *more) for more in ([], ["evaluate.hide=all"]))
gauges = pd.read_csv(source / "gauges.csv", dtype={"id": str})
table = pd.DataFrame(
    {
        "thalweg_no_flow": without_flow.scores.nse.xs(1, level="lead"),
        "thalweg_1_day": with_flow.scores.nse.xs(1, level="lead"),
    }
).loc[gauges.id[gauges.in_531]]
table = table.join(pd.read_csv(source / "published_nse.csv", dtype={"gauge_id": str}, index_col=0)[PUBLISHED])
table.round(3).to_csv(with_flow.folder / "camels_nse.csv", index_label="gauge")
print(f"\n{minutes:.1f} CPU minutes of training\n{table.median().round(3).to_string()}")
print(f"above the published LSTM at {(table.thalweg_no_flow > table[PUBLISHED[0]]).sum()} of {len(table)}")
