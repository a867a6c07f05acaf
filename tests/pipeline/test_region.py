"""One model on several basins."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pipeline import api
from pipeline.data.checkpoint import load_checkpoint
from pipeline.data.groups import gauge_groups, graph_of_group
from pipeline.errors import InputError
from pipeline.store.graph import read_graph
from pipeline.training.parts import part_and_step, samples_of
from tests.samples import BRIEF, SMALL, write_sample
from tests.support import call, forecasts, losses, same_weights, stopped_at

IDS = ["dry/a", *"bcdef", "07", "wet/a", "x"]


def test_its_results_hold_each_basins_own(shared_region):
    found = api.results(*shared_region.arguments)
    assert found.forecasts.gauge.values.tolist() == IDS
    assert found.scores.basin.tolist() == ["dry"] * 21 + ["wet"] * 6  # the longer horizon holds for both
    for name, ids in (("dry", IDS[:7]), ("wet", IDS[7:])):
        folder = shared_region.folder / "basins" / name / "runs/routed"
        own = forecasts(folder)
        pooled = found.forecasts.discharge.sel(gauge=ids)
        np.testing.assert_array_equal(pooled.dropna("issue_time", how="all"), own)
        np.testing.assert_array_equal(found.scores.nse[ids], pd.read_csv(folder / "scores.csv").nse)
        assert f"basins/{name}/runs/routed/report.html" in (found.folder / "report.html").read_text()
    observed = pd.read_csv(shared_region.root / "wet/discharge.csv", index_col=0, parse_dates=True).x
    stitched = found.stitched.observed.sel(gauge="x").to_series().dropna()
    np.testing.assert_allclose(stitched, observed[stitched.index], rtol=1e-6)


def test_scales_are_shared_and_what_a_basin_lacks_is_masked(shared_region):
    trainer = shared_region.trainer(*BRIEF)
    dry, wet = trainer.plan.parts[0].ready, trainer.plan.parts[-1].ready
    channels = dry.model.shape.channels
    assert wet.network.mean_forcing[:, 0].mean() > 2.5 * dry.network.mean_forcing[:, 0].mean()
    assert wet.network.node_attributes[..., 1].all() and not dry.network.node_attributes[..., 1].any()
    batches = {batch.network: batch for step in trainer.batches(0) for batch in step}
    temperature = channels.index("temperature")
    assert batches[dry.network].forcing_known[:, -1, :, temperature].all()
    absent = batches[wet.network]
    assert not absent.forcing_known[..., temperature].any()
    as_if_known = absent.map(lambda series: torch.ones_like(series) if series.dtype == torch.bool else series)
    model = trainer.plan.model.eval()
    assert not torch.allclose(model(absent).point, model(as_if_known).point)


def test_a_step_holds_only_its_samples_groups_and_the_targets_that_the_plan_counts(shared_region):
    trainer = shared_region.trainer(*BRIEF, "train.epoch_steps=20", "train.batch=2")
    samples, real = trainer.plan.sampler.epoch(0)
    steps = list(trainer.batches(0))
    assert [sum(batch.weight.sum() for batch in step) for step in steps] == (
        trainer.plan.target_counts(samples) * real
    ).sum(1).tolist()
    assert max(len(batch.network.gauge_node) for step in steps for batch in step) == 3
    assert {row for step in steps for batch in step for row in batch.network.gauge_row.tolist()} == set(range(9))


@pytest.mark.parametrize("most", [1, 2, 3, 7])
def test_groups_are_whole_rivers_with_their_own_links(shared_region, most):
    graph = read_graph(shared_region.folder / "basins/dry/graph.h5")
    groups = gauge_groups(graph, most)
    assert sorted(np.concatenate(groups)) == list(range(7))
    assert max(map(len, groups)) <= max(most, 2)
    for gauges in groups:
        part, nodes = graph_of_group(graph, gauges)
        np.testing.assert_allclose(part.catchment_weights(), graph.catchment_weights()[np.ix_(gauges, nodes)])


@given(st.lists(st.lists(st.integers(-(10**8), 10**8), max_size=4), min_size=1, max_size=5))
def test_a_samples_number_gives_back_its_part_and_step(steps):
    part, step = part_and_step(samples_of([np.array(own, int) for own in steps]))
    assert list(zip(part, step, strict=True)) == [
        (number, own) for number, listed in enumerate(steps) for own in listed
    ]


def test_one_two_and_four_ranks_give_the_same_losses_even_with_dropout(region):
    for ranks in (2, 4):
        region.call("train", *BRIEF, "launcher=local", f"tasks_per_node={ranks}", f"run=on{ranks}")
        np.testing.assert_allclose(losses(region.run(f"on{ranks}")), losses(region.run("routed")), rtol=1e-4)
    region.call("evaluate", "device=cpu", "run=on2", "launcher=local", "tasks_per_node=2")
    xr.testing.assert_allclose(forecasts(region.run("on2")), forecasts(region.run("routed")), rtol=1e-2, atol=1e-3)


def test_a_stopped_run_resumes_and_a_saved_config_repeats_it(region):
    with stopped_at(5):
        region.call("train", *BRIEF, "run=stopped")
    region.call("train", *BRIEF, "run=stopped")
    assert same_weights(region.run("stopped") / "last.pt", region.run("routed") / "last.pt")
    call("train", f"config={region.run('stopped')}", f"out={region.root / 'out'}", "run=again", "device=cpu")
    assert same_weights(region.run("again") / "last.pt", region.run("routed") / "last.pt")


def test_a_withheld_basin_leaves_no_trace_in_the_weights(region):
    region.call("train", *BRIEF, "train.withhold=[wet,dry/a]", "run=one")
    for name, gauges in (("wet", ["a", "x"]), ("dry", ["a"])):
        flow = pd.read_csv(region.root / name / "discharge.csv", index_col=0)
        flow[gauges] *= 1.1
        flow.to_csv(region.root / name / "discharge.csv")
    region.call("preprocess")
    region.call("train", *BRIEF, "train.withhold=[wet,dry/a]", "run=other")
    assert same_weights(region.run("one") / "last.pt", region.run("other") / "last.pt")
    assert [own.train.withhold for own in load_checkpoint(region.run("one") / "best.pt").by_basin()] == [
        ("a",),
        ("a", "x"),
    ]
    with pytest.raises(InputError, match="training period have changed"):
        region.call("evaluate", "device=cpu", "run=routed")


def test_hiding_all_gauges_makes_a_simulation(region):
    hidden = region.call("evaluate", "device=cpu", "evaluate.hide=all")
    assert hidden.folder == region.run("routed") / "hide_all"
    flow = pd.read_csv(region.root / "wet/discharge.csv", index_col=0)
    flow.iloc[600:] *= 1.2
    flow.to_csv(region.root / "wet/discharge.csv")
    region.call("preprocess")
    xr.testing.assert_equal(region.call("evaluate", "device=cpu", "evaluate.hide=all").forecasts, hidden.forecasts)
    one = region.call("evaluate", "device=cpu", "evaluate.hide=[x]")
    assert (region.folder / "basins/dry/runs/routed/hide_x").is_dir()
    assert "wet: The model had no observations from x" in one.forecasts.comment


def test_pixel_graphs_and_tables_train_and_forecast_together(shared_tiny, tmp_path):
    write_sample(tmp_path / "table", ["p", "q"], first="2020-01-20", step="1h")
    (tmp_path / "mixed.yaml").write_text(f"name: mixed\nbasins: ['{shared_tiny.root}', tab*/basin.yaml]")
    mixed = [f"basin={tmp_path / 'mixed.yaml'}", f"out={tmp_path}"]
    call("preprocess", *mixed)
    call("train", *mixed, *BRIEF)
    hindcast = call("evaluate", *mixed, "device=cpu").forecasts.discharge
    live = call("forecast", *mixed, "device=cpu", "issue_time=2020-02-15T06:00").discharge
    assert live.gauge.values.tolist() == ["SIM01", "SIM02", "SIM03", "p", "q"]
    np.testing.assert_allclose(live, hindcast.sel(issue_time=live.issue_time), rtol=1e-3)
    call("compare", *mixed)
    assert (tmp_path / "mixed/basins/table/compare/all/compare.csv").exists()
    for model in ("hydrogat", "hydrogat_stream"):
        call(
            "train",
            *mixed,
            "device=cpu",
            "train.epochs=1",
            "train.epoch_steps=1",
            "train.val_windows=2",
            f"model={model}",
        )


def test_a_basin_that_cannot_be_forecast_does_not_hold_up_the_others(region):
    with pytest.raises(InputError, match="wet has no forecast"):
        region.call("forecast", "device=cpu", "issue_time=2002-11-01")
    assert (region.folder / "basins/dry/runs/routed/forecasts/2002-11-01T0000/forecast.csv").exists()


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("basins: [dry, dry/basin.yaml]", [], "two basins named dry"),
        ("basins: [dry, nowhere]", [], "lists nowhere, but there is no"),
        ("basins: []", [], "basins"),
        ("basins: [dry, demo]", [], "dry has 1d and demo has 1h"),
        ("basins: [region.yaml]", [], "is a region too"),
        ("basins: [dry]\nstep: 1d", [], "step belongs in their own files"),
        ("basins: [dry, wet]", ["model=lstm"], "belong to one network"),
        ("basins: [dry, wet]", ["train.withhold=[dry/x]"], "no gauge or basin dry/x"),
        ("basins: [dry, wet]", ["model.forcing=[pet]"], "pet, which no basin"),
        ("basins: [dry]", [*BRIEF, "run=routed"], "its basins were dry, wet"),
    ],
)
def test_a_faulty_region_is_refused_by_name(region, text, arguments, message):
    (region.root / "other.yaml").write_text(f"name: both\n{text}")
    with pytest.raises(InputError, match=message):
        region.call("train", f"basin={region.root / 'other.yaml'}", "device=cpu", "run=new", *arguments)


def test_one_name_for_two_units_is_refused(tmp_path):
    for name, units in (("one", "W/m2"), ("other", "MJ/m2")):
        sun = {"file": "temperature.csv", "zones": "gauges", "units": units}
        write_sample(tmp_path / name, ["a"], forcing={"rain": sun | {"file": "rain.csv", "units": "mm"}, "sun": sun})
    (tmp_path / "region.yaml").write_text("name: r\nbasins: [one, other]")
    arguments = [f"basin={tmp_path / 'region.yaml'}", f"out={tmp_path / 'out'}"]
    call("preprocess", *arguments)
    with pytest.raises(InputError, match="sun is a forcing in W/m2 in one, but a forcing in MJ/m2 in other"):
        call("train", *arguments, *SMALL)
