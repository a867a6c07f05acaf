"""Train on a large sample without every fifth catchment, and score those beside models trained on each alone.

    python benchmarks/left_out.py --alone-every 6 basin=caravan_us/basin.yaml

The basin must be prepared, with lone catchments. Other arguments go to every command.
"""

import argparse
import time

import pandas as pd

from pipeline import api
from pipeline.cli import settings_of
from pipeline.conf.settings import Settings
from pipeline.store.prepared import open_prepared

LEADS = [1, 3, 7]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--alone-every", type=int, default=1, help="of the left-out catchments, train every n-th alone")
options, arguments = parser.parse_known_args()
settings = settings_of(Settings, arguments)
ids = sorted(open_prepared(settings.basin_folder).graph.gauges.id.tolist())
left_out = ids[::5]
alone = left_out[:: options.alone_every]


def nse(*more: str, **keys: object) -> pd.DataFrame:
    return api.run("evaluate", *arguments, *more, **keys).scores.nse.unstack()[LEADS]


api.run("train", *arguments, run="left-out", train={"withhold": left_out})
print(f"{time.process_time() / 60:.1f} CPU minutes")
rows = {
    "left out, no flow at all": nse(run="left-out", evaluate={"hide": "all"}),
    "left out, the neighbours' flow": nse(run="left-out"),
    "left out, its own flow too": nse(run="left-out", evaluate={"use_withheld": True}),
}
without_flow, with_flow = [], []
for gauge in alone:
    own = {"basin": {"name": f"alone-{gauge}", "gauges": {"exclude": [other for other in ids if other != gauge]}}}
    own["basin"]["trust"] = {"balance": ["all"]}  # alone, a desert catchment looks like a fault of units
    for command in ("preprocess", "train"):
        api.run(command, *arguments, **own)
    without_flow.append(nse(**own, evaluate={"hide": "all"}))
    with_flow.append(nse(**own))
rows |= {"alone, no flow": pd.concat(without_flow), "alone, its own flow": pd.concat(with_flow)}
for gauges in (left_out, alone):
    medians = {name: table.loc[gauges].median() for name, table in rows.items() if set(gauges) <= set(table.index)}
    print(f"\nMedian test NSE of {len(gauges)} catchments, by lead\n{pd.DataFrame(medians).T.round(3)}")
