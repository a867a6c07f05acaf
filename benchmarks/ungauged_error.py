"""A run's error between the gauges, by drained area, on a made-up basin whose true flow is known everywhere.

Takes the arguments of pipeline.evaluate. A sample of the ungauged nodes is forecast as places are, and their bands'
coverage is the share of the true flows within the 5-95% band.
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from hpc.group import process_group
from pipeline.cli import settings_of
from pipeline.conf.clock import times
from pipeline.conf.settings import Settings
from pipeline.errors import InputError
from pipeline.evaluation import checked
from pipeline.inference.forecaster import know_the_river
from pipeline.inference.hindcast import hindcast, opened
from pipeline.inference.places import Places
from pipeline.metrics import score
from pipeline.metrics.hindcast import Hindcast
from pipeline.report.leads import headline_leads
from pipeline.simulation.truth import Truth
from pipeline.terrain.graph import BasinGraph

AREA_BOUNDS_KM2 = (0, 30, 100, 300, 1000, 3000, np.inf)
NODES_PER_CLASS = 24
# The network is found from the DEM, so a few of its nodes lie on another stream than in the made-up land.
AREA_TOLERANCE = 0.1


def sampled_nodes(graph: BasinGraph, truth: Truth) -> np.ndarray:
    area_km2 = graph.attributes["upstream_area_km2"]
    agrees = np.abs(truth.upstream_km2(truth.cells_at(graph.outlets())) / area_km2 - 1) <= AREA_TOLERANCE
    print(f"{(~agrees).sum()} of {len(agrees)} nodes drain another area in truth, and are left out")
    agrees[graph.gauges.node] = False
    shuffled = pd.Series(area_km2)[agrees].sample(frac=1, random_state=0)
    return shuffled.groupby(pd.cut(shuffled, AREA_BOUNDS_KM2), observed=True).head(NODES_PER_CLASS).index.to_numpy()


def site_scores(cast: Hindcast, true_m3s: np.ndarray) -> pd.DataFrame:
    """A row for each site and each of a few leads. `true_m3s` is (valid steps, sites)."""
    rows = cast.issue_steps - cast.issue_steps[0]
    table = []
    for lead in headline_leads(cast.leads, cast.step_s):
        for site in range(len(cast.gauge_ids)):
            true = true_m3s[rows + lead - 1, site]
            row = {"site": site, "lead": lead} | score(true, cast.forecast[:, site, lead - 1], None)
            if cast.quantiles is not None:
                band = cast.quantiles[:, site, lead - 1]
                row["coverage"] = np.mean((band[:, 0] <= true) & (true <= band[:, -1]))
            table.append(row)
    return pd.DataFrame(table)


def by_class(scores: pd.DataFrame) -> pd.DataFrame:
    figures = {
        "sites": ("site", "size"),
        "median NSE": ("nse", "median"),
        "lowest NSE": ("nse", "min"),
        "median bias %": ("pbias", "median"),
        "mean |bias| %": ("pbias", lambda bias: bias.abs().mean()),
    }
    if "coverage" in scores:
        figures |= {"coverage": ("coverage", "mean"), "lowest coverage": ("coverage", "min")}
    return scores.groupby(["lead", "km2"], observed=True).agg(**figures)


def main(arguments: list[str]) -> pd.DataFrame:
    settings = settings_of(Settings, arguments)
    truth = Truth(settings.basin)
    with process_group(settings.device, settings.timeout_minutes) as group, tempfile.TemporaryDirectory() as folder:
        (basin,) = checked(settings, arguments, group.device)
        settings, forecasters, prepared = basin.settings, basin.forecasters, basin.prepared
        if not know_the_river(forecasters):
            raise InputError(f"{settings.run_folder}: its model forecasts only at the gauges")
        graph = prepared.graph
        nodes = sampled_nodes(graph, truth)
        ids = np.array([f"node {node}" for node in nodes], object)
        for forecaster in forecasters:
            forecaster.add_places(Places(ids, ids, nodes, *np.full((3, len(nodes)), np.nan)))
        sites = np.concatenate([graph.gauges.node, nodes])
        with opened(Path(folder), hindcast(settings, forecasters, prepared, group, Path(folder))) as cast:
            valid = times(cast.valid_steps, cast.step_s)
            true = truth.flow(truth.cells_at(graph.outlets()[sites]), valid[0], valid[-1]).reindex(valid)
            scores = site_scores(cast, true.to_numpy())

    names = [f"{low:g}-{high:g}" for low, high in pairwise(AREA_BOUNDS_KM2)]
    classes = pd.cut(graph.attributes["upstream_area_km2"][sites], AREA_BOUNDS_KM2, labels=names)
    classes = classes.add_categories(["all ungauged", "gauges"])
    classes[: len(graph.gauges.node)] = "gauges"
    scores["km2"] = classes[scores.site]
    ungauged = scores[scores.km2 != "gauges"].copy()
    ungauged.loc[:, "km2"] = "all ungauged"
    return by_class(pd.concat([scores, ungauged]))


if __name__ == "__main__":
    print(main(sys.argv[1:]).to_string(float_format="%.3f"))
