import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.metrics.stitch import stitch
from tests.support import QUICK, snapshot


def forecasts(site):
    return xr.load_dataset(site.run() / "forecasts.nc")


@given(st.sets(st.integers(50, 80), min_size=1), st.integers(1, 6))
def test_stitching_averages_the_forecasts_valid_at_each_step(issued, leads):
    issued = np.array(sorted(issued))
    forecast = np.random.default_rng(0).random((len(issued), 2, leads))
    valid = (issued[:, None] + np.arange(1, leads + 1)).ravel()
    expected = pd.Series(forecast[:, 1].ravel()).groupby(valid).agg(["mean", "size"])
    mean, count = stitch(issued, forecast)
    np.testing.assert_allclose(mean[:, 1], expected["mean"].reindex(range(valid.min(), valid.max() + 1)))
    assert count[count > 0].tolist() == expected["size"].tolist()


def test_forecasts_hold_every_issue_time_whose_horizon_is_in_the_period(shared_tiny):
    data = forecasts(shared_tiny)
    assert data.discharge.dims == ("issue_time", "gauge", "lead")
    assert data.issue_time.to_index().tolist() == pd.date_range("2020-02-10", "2020-02-19 19:00", freq="h").tolist()
    assert (data.lead.values.tolist(), data.discharge.units) == ([1, 2, 3, 4], "m3 s-1")
    assert "simulated" in data.source
    assert (data.discharge >= 0).all()


def test_scores_follow_from_the_forecasts_and_the_raw_file(shared_tiny):
    raw = pd.read_csv(shared_tiny.root / "discharge.csv", index_col=0, parse_dates=True).SIM02
    forecast = forecasts(shared_tiny).discharge.sel(gauge="SIM02", lead=3).to_series()
    observed = raw.shift(-3)[forecast.index].dropna()
    row = pd.read_csv(shared_tiny.run() / "scores.csv").set_index(["gauge", "lead"]).loc["SIM02", 3]
    for nse, series in ((row.nse, forecast), (row.persistence_nse, raw.ffill(limit=6))):
        error = (series - observed).dropna()
        assert nse == pytest.approx(1 - (error**2).mean() / observed[error.index].var(ddof=0), rel=1e-4)
    assert (row["count"], row.data) == (len(observed), "simulated")

    stitched = xr.load_dataset(shared_tiny.run() / "stitched.nc")
    np.testing.assert_allclose(stitched.observed.sel(gauge="SIM02"), raw[stitched.time.values], rtol=1e-6)
    pooled = pd.read_csv(shared_tiny.run() / "summary.csv").iloc[0]
    assert (pooled.scope, pooled.forecast) == ("stitched, all gauges pooled", "model")
    assert pooled.nse == pytest.approx(
        float(1 - ((stitched.discharge - stitched.observed) ** 2).mean() / stitched.observed.var()), rel=1e-4
    )


def test_discharge_after_an_issue_time_changes_no_forecast_up_to_it(tiny):
    with tiny.discharge() as table:
        table.loc["2020-02-14 09:00":"2020-02-14 14:00"] = np.nan  # a gap that interpolation would bridge
    results = []
    for _ in range(2):
        tiny.call("preprocess")
        tiny.call("evaluate", "device=cpu")
        results.append(forecasts(tiny).discharge)
        with tiny.discharge() as table:
            table.loc["2020-02-14 13:00":] *= 3
    differs = (results[0] != results[1]).any(["gauge", "lead"]).to_series()
    assert differs.idxmax() == pd.Timestamp("2020-02-14 15:00")


def test_a_season_keeps_only_its_issue_times(tiny):
    season = ["basin.months=[2,2]", "run=season"]
    tiny.call("train", *QUICK, *season)
    tiny.call("evaluate", "device=cpu", "evaluate.period=train", *season)
    issued = xr.load_dataset(tiny.run("season") / "train/forecasts.nc").issue_time.to_index()
    assert (issued[0], issued[-1]) == (pd.Timestamp("2020-02-01"), pd.Timestamp("2020-02-09 19:00"))


def test_a_checkpoint_from_another_graph_is_refused(tiny):
    before = snapshot(tiny.run())
    tiny.call("preprocess", "basin.terrain.cell_km=3")
    with pytest.raises(InputError, match=r"best\.pt: was trained on another graph"):
        tiny.call("evaluate", "device=cpu")
    assert snapshot(tiny.run()) == before


def test_a_test_period_that_the_run_has_seen_is_refused(tiny):
    with pytest.raises(InputError, match=r"its train period.*overlaps basin\.periods\.test"):
        tiny.call(
            "evaluate",
            "device=cpu",
            "basin.periods.train=[2020-01-01,2020-01-09]",
            "basin.periods.test=[2020-02-01,2020-02-19]",
        )


def test_a_missing_run_or_a_cut_checkpoint_is_named(tiny):
    with pytest.raises(InputError, match="trained runs are hydrogat"):
        tiny.call("evaluate", "device=cpu", "run=hydrogta")
    (tiny.run() / "best.pt").write_bytes((tiny.run() / "best.pt").read_bytes()[:999])
    with pytest.raises(InputError, match=r"best\.pt: .*truncated"):
        tiny.call("evaluate", "device=cpu")


def test_a_gauge_named_like_a_formula_stays_text(tiny):
    for name in ("gauges.csv", "discharge.csv"):
        (tiny.root / name).write_text((tiny.root / name).read_text().replace("SIM01", "=1+1"))
    tiny.call("preprocess", "replace_graph=true")
    tiny.call("train", *QUICK, "run=f")
    tiny.call("evaluate", "device=cpu", "run=f")
    assert (
        pd.read_csv(tiny.run("f") / "scores.csv").gauge[0] == pd.read_csv(tiny.folder / "gauges.csv").id[0] == "'=1+1"
    )
    assert xr.load_dataset(tiny.run("f") / "forecasts.nc").gauge[0] == "=1+1"
