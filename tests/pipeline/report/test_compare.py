import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipeline.errors import InputError
from tests.support import QUICK

KEYS = ["run", "regime", "gauge", "lead"]


@pytest.fixture(scope="module")
def site(shared_tiny, tmp_path_factory):
    site = shared_tiny.copy(tmp_path_factory.mktemp("compare") / "site")
    for run, argument in (("lstm-seed=0", "seed=0"), ("lstm-seed=1", "seed=1"), ("far", "basin.window.future=30")):
        site.call("train", *QUICK, "model=lstm", f"run={run}", argument)
        site.call("evaluate", "device=cpu", f"run={run}")
    return site


def compared(site, *arguments):
    site.call("compare", *arguments)
    return pd.read_csv(site.folder / "compare/all/compare.csv").set_index(KEYS).sort_index()


def test_seeds_give_a_mean_and_a_spread_of_their_own_scores(site, capsys):
    row = compared(site, "runs=[lstm*]").loc["lstm", "all", "SIM02", 3]
    own = pd.concat([pd.read_csv(site.run(f"lstm-seed={seed}") / "scores.csv") for seed in (0, 1)])
    own = own[(own.gauge == "SIM02") & (own.lead == 3)]
    assert (row.seeds, row.nse, row.nse_std) == pytest.approx((2, own.nse.mean(), own.nse.std()), rel=1e-3)
    assert "SIMULATED" in capsys.readouterr().out
    held = compared(site, "runs=[lstm*]").loc["(persistence)", "all", "SIM02", 3]
    assert held.nse == pytest.approx(own.persistence_nse.iloc[0])


def test_runs_meet_on_shared_issue_times_and_regimes_follow_the_percentiles(site):
    table = compared(site, "gauges=[SIM01]")
    assert table.groupby(KEYS[1:])["count"].nunique().max() == 1
    assert table.index.levels[3].tolist() == [1, 2, 3, 4]
    forecast = xr.load_dataset(site.run("far") / "forecasts.nc").discharge.sel(gauge="SIM01", lead=2).values
    observed = xr.load_dataset(site.run("far") / "stitched.nc").observed.sel(gauge="SIM01").values[: 210 + 3]
    (low, flood), seen = np.nanpercentile(observed, [10, 95]), observed[1:211]
    for regime, chosen in (("flood", seen > flood), ("low", seen < low)):
        for gauge in ("SIM01", "(median)"):
            row = table.loc["far", regime, gauge, 2]
            assert (row["count"], row.mae) == pytest.approx((chosen.sum(), abs(forecast - seen)[chosen].mean()), 1e-4)


def test_a_noisy_evaluation_is_a_row_of_its_own(site):
    site.call("evaluate", "device=cpu", "run=far", "evaluate.rain_noise_mm=2")
    assert compared(site, "runs=[far,far/noise2]").index.levels[0].tolist() == ["(persistence)", "far", "far/noise2"]
    page = (site.folder / "compare/all/report.html").read_text()
    assert "<li>far/noise2: The forecast rain has noise of 2 mm" in page and "<li>This is a hindcast" in page


def test_the_verdict_names_the_run_with_the_most_skill(site, capsys):
    skill = compared(site).skill.xs(("all", "(median)"), level=["regime", "gauge"]).unstack("run")
    named = capsys.readouterr().out.partition("Lowest errors: ")[2]
    assert {part.split(",")[0] for part in named.split("; ")} == {run.strip("()") for run in skill.idxmax(axis=1)}


@pytest.mark.parametrize(
    ("argument", "message"),
    [("runs=[fra]", "did you mean far"), ("period=val", "no run has been evaluated"), ("gauges=[x]", "no gauge x")],
)
def test_bad_requests_name_their_cause(site, argument, message):
    with pytest.raises(InputError, match=message):
        site.call("compare", argument)
