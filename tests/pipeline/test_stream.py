"""hydrogat_stream through train and evaluate."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from pipeline.errors import InputError
from tests.support import QUICK, STREAM, call, forecasts, losses, python, same_weights, stopped_at

TRAIN = (*QUICK, *STREAM)


def evaluated(site, run, *arguments, name="discharge"):
    site.call("evaluate", "device=cpu", f"run={run}", *arguments)
    return forecasts(site.run(run) / site.settings(*arguments).evaluate.subfolder, name)


def test_it_writes_quantiles_and_their_scores(shared_stream):
    data = xr.load_dataset(shared_stream.run("s") / "forecasts.nc")
    band = data.discharge_quantile
    assert (band.dims, band.shape) == (("issue_time", "gauge", "lead", "quantile"), (236, 3, 4, 5))
    assert band["quantile"].values.tolist() == [0.05, 0.25, 0.5, 0.75, 0.95]
    assert min(band.min(), band.diff("quantile").min(), data.discharge.min()) >= 0
    assert "excludes the rain forecast's error" in data.comment
    observed = forecasts(shared_stream.run("s"), "observed", "stitched.nc").sel(gauge="SIM01").values[1:-2]
    low, *_, high = band.sel(gauge="SIM01", lead=2).values.T
    row = pd.read_csv(shared_stream.run("s") / "scores.csv").set_index(["gauge", "lead"]).loc["SIM01", 2]
    assert row.coverage == pytest.approx(((low <= observed) & (observed <= high)).sum() / row["count"])


def test_the_stored_stretch_widens_the_band_and_leaves_the_point_forecast(stream):
    stored = torch.load(stream.run("s") / "best.pt")
    before, band = forecasts(stream.run("s")), forecasts(stream.run("s"), "discharge_quantile")
    torch.save(stored | {"band_stretch": 2 * stored["band_stretch"]}, stream.run("s") / "best.pt")
    xr.testing.assert_identical(evaluated(stream, "s"), before)
    wider, flowing = forecasts(stream.run("s"), "discharge_quantile"), band.values[..., 2] > 0
    np.testing.assert_allclose(
        *(own.diff("quantile").values[flowing][:, 2:] for own in (wider, 2 * band)), rtol=1e-3, atol=1e-4
    )


def test_the_rank_count_changes_only_the_rounding(stream):
    arguments = [*TRAIN, "model.dropout=0", "train.lr=0.001"]
    stream.call("train", *arguments, "run=one")
    for command in ("train", "evaluate"):
        done = python(
            "-m", f"pipeline.{command}", *stream.arguments, *arguments, "run=two", "launcher=local", "nodes=2"
        )
        assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(losses(stream.run("two")), losses(stream.run("one")), rtol=1e-4)
    stretches = [torch.load(stream.run(run) / "best.pt")["band_stretch"] for run in ("one", "two")]
    torch.testing.assert_close(*stretches, rtol=0.01, atol=0)
    shared = forecasts(stream.run("two"))
    xr.testing.assert_allclose(evaluated(stream, "two", "basin.periods.test=[2020-02-13,2020-02-19]"), shared[72:])


def test_a_stopped_run_ends_with_the_same_weights(stream):
    with stopped_at(2):
        stream.call("train", *TRAIN, "run=stopped")
    stream.call("train", *TRAIN, "run=stopped")
    assert same_weights(stream.run("stopped") / "last.pt", stream.run("s") / "last.pt")
    assert torch.equal(*(torch.load(stream.run(run) / "last.pt")["band_stretch"] for run in ("stopped", "s")))


def test_later_discharge_changes_no_weight_and_no_earlier_forecast(stream):
    with stream.discharge() as table:
        table.loc["2020-02-14 13:00":"2020-02-19"] *= 3
    stream.call("preprocess")
    stream.call("train", *TRAIN, "run=after")
    assert same_weights(stream.run("after") / "last.pt", stream.run("s") / "last.pt")
    differs = (evaluated(stream, "after") != forecasts(stream.run("s"))).any(["gauge", "lead"]).to_series()
    assert differs.idxmax() == pd.Timestamp("2020-02-14 13:00")


@pytest.mark.parametrize("model", [STREAM, ("model=pestgcn",)])
def test_a_withheld_gauges_record_changes_no_weight_and_no_forecast(stream, model):
    results = []
    for name in ("before", "after"):
        stream.call("preprocess")
        stream.call("train", *QUICK, *model, f"run={name}", "train.withhold=[SIM02]")
        results.append(evaluated(stream, name))
        with stream.discharge() as table:
            table["SIM02"] = np.random.default_rng(0).random(len(table)) * table.SIM02.mean()
    assert same_weights(stream.run("before") / "last.pt", stream.run("after") / "last.pt")
    xr.testing.assert_identical(*results)
    assert pd.read_csv(stream.run("before") / "scores.csv").nse.notna().all()


def test_a_hidden_gauge_is_forecast_as_if_it_had_no_record(stream):
    hidden = evaluated(stream, "s", "evaluate.hide=[SIM01]")
    assert (hidden != forecasts(stream.run("s"))).any()
    with stream.discharge() as table:
        table["SIM01"] = np.nan
    stream.call("preprocess")
    xr.testing.assert_identical(evaluated(stream, "s", "accept_changed_data=true"), hidden)
    with pytest.raises(InputError, match="has no gauge SIM1; did you mean SIM01"):
        evaluated(stream, "s", "evaluate.hide=[SIM1]", "accept_changed_data=true")


@pytest.mark.parametrize("model", [STREAM, ("model=pestgcn", "train.scaling=linear")])
def test_a_gauge_that_was_all_but_dry_in_training_spoils_no_other(stream, model):
    with stream.discharge() as table:
        table.loc[:"2020-02-09", "SIM02"] *= 1e-5
    stream.call("preprocess", "basin.gauges.accept=[SIM02]", "basin.trust.shifts=[SIM02]")
    stream.call("train", *QUICK, *model, "run=dry")
    assert evaluated(stream, "dry").max() < 3 * table.max().max()
    assert losses(stream.run("dry")).max() < 100


def test_a_forcing_that_preprocessing_dropped_stays_dropped(stream):
    stream.call("preprocess", "basin.forcing.temperature=null")
    stream.call("train", *TRAIN, "run=rain")
    assert torch.load(stream.run("rain") / "best.pt")["config"]["model"]["forcing"] == ["rain"]
    with pytest.raises(InputError, match="needs temperature, which the basin no longer has"):
        evaluated(stream, "s")


def test_a_users_runoff_may_not_give_away_the_rain_that_a_hindcast_replaces(stream):
    own = f"basin.forcing.runoff={{file: {stream.rain}, variable: rain}}"
    stream.call("preprocess", own)
    stream.call("train", *TRAIN, "run=own", own)
    with pytest.raises(InputError, match="would give away the rain"):
        evaluated(stream, "own", own, "evaluate.rain=none")


def test_seeds_combine_into_an_ensemble(stream):
    stream.call("train", *TRAIN, "run=t", "seed=1")
    mean = (evaluated(stream, "t") + forecasts(stream.run("s"))) / 2
    xr.testing.assert_allclose(evaluated(stream, "s", "evaluate.ensemble=[t]"), mean)
    bands = xr.concat([forecasts(stream.run(run), "discharge_quantile") for run in ("s", "t")], "run")
    mixed = forecasts(stream.run("s") / "with_t", "discharge_quantile")
    assert ((bands.min("run") <= mixed) & (mixed <= bands.max("run"))).all()


@pytest.mark.parametrize("run", ["s", "hydrogat"])
def test_without_future_rain_only_forecasts_before_rain_change(stream, run):
    days = "basin.periods.test=[2020-02-10,2020-02-13]"
    wet, dry = evaluated(stream, run, days), evaluated(stream, run, days, "evaluate.rain=none")
    rain = xr.load_dataset(stream.rain).rain.sum(["lat", "lon"]).to_series()
    ahead = rain.rolling(4).sum().shift(-4)[wet.issue_time.values].to_numpy() > 0
    assert 0 < ahead.mean() < 1
    np.testing.assert_allclose(dry[~ahead], wet[~ahead], rtol=1e-4)
    assert abs(dry[ahead] / wet[ahead] - 1).max() > 1e-3


def test_another_basin_starts_from_these_weights(shared_stream, real_data, tmp_path, capsys):
    arguments = [f"basin={real_data / 'cance'}", f"out={tmp_path}", *TRAIN, "train.epochs=1", "train.lr=1e-12"]
    call("preprocess", *arguments)
    call("train", *arguments, f"train.start_from={shared_stream.run('s')}")
    assert "weights from a run on tiny\n" in capsys.readouterr().out
    source, tuned = (
        torch.load(run / "best.pt")["model"]
        for run in (shared_stream.run("s"), tmp_path / "cance/runs/hydrogat_stream")
    )
    torch.testing.assert_close(tuned, {name: source[name] for name in tuned})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.width=16"], "has model.width=8"),
        (["train.withhold=[SIM02]"], "was trained on gauge SIM02"),
        (["basin.periods.train=[2020-01-01,2020-01-20]", "basin.periods.test=[2020-02-01,2020-02-19]"], "overlaps"),
    ],
)
def test_fine_tuning_refuses_other_sizes_and_leaks(shared_stream, arguments, message):
    with pytest.raises(InputError, match=message):
        shared_stream.call("train", *TRAIN, "run=tuned", f"train.start_from={shared_stream.run('s')}", *arguments)
    assert not shared_stream.run("tuned").exists()
