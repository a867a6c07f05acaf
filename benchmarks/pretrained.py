"""The packaged weights with no training, beside persistence and a ridge regression: median test NSE.

    python benchmarks/pretrained.py basin=quebec/basin.yaml

It takes a prepared daily basin with temperatures, and scores only the catchments that the weights never saw.
"""

import sys

import pandas as pd
from ridge import ridge_nse

from pipeline import api
from pipeline.cli import settings_of
from pipeline.conf.settings import Settings
from pipeline.data.checkpoint import PRETRAINED_FILE, load_checkpoint
from pipeline.data.seen import was_seen
from pipeline.store.prepared import open_prepared

LEADS = [1, 3, 7]

arguments = sys.argv[1:]
settings = settings_of(Settings, arguments)
prepared = open_prepared(settings.basin_folder)
gauges, steps = prepared.graph.gauges, pd.RangeIndex(prepared.steps).to_numpy()
seen = load_checkpoint(PRETRAINED_FILE).seen
is_new = ~was_seen(seen, gauges, ((pd.Timestamp("1900").date(), pd.Timestamp("2100").date()),))
shares = prepared.graph.catchment_weights().T


def catchment_means(*names: str) -> pd.DataFrame:
    means = sum(prepared.read_forcing(name, steps) @ shares for name in names) / len(names)
    return pd.DataFrame(means, pd.to_datetime(steps, unit="D"), gauges.id)


rain = catchment_means("rain")
temperature = catchment_means(*(["temperature"] if "temperature" in settings.basin.forcing else ["tmin", "tmax"]))
flow = pd.DataFrame(prepared.index.discharge, rain.index, gauges.id)
scores = api.run("evaluate", *arguments, weights="pretrained").scores
table = scores.loc[gauges.id[is_new], LEADS, :][["nse", "persistence_nse"]].dropna()
table["ridge_nse"] = [
    ridge_nse(
        pd.DataFrame({"discharge": flow[gauge], "rain": rain[gauge], "temperature": temperature[gauge]}),
        settings.basin.periods,
        lead,
    )
    for gauge, lead in table.index
]
table = table.dropna()
by_lead = table.groupby(level="lead").median()
by_lead["share above ridge"] = (table.nse > table.ridge_nse).groupby(level="lead").mean()
print(f"\n{table.index.get_level_values('gauge').nunique()} gauges\n{by_lead.round(3)}")
