from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

from models import QUANTILES
from pipeline import api
from pipeline.errors import InputError
from pipeline.inference.weather_error import DEFAULT_ERROR, WeatherError, fit_rain, read_error
from pipeline.metrics.chances import brier, crps, flood_chances, reliability_sums
from pipeline.training.parts import part_and_step
from tests.samples import BRIEF, write_sample
from tests.support import Site

PLACES = SimpleNamespace(lon=np.array([0, 0.1, 40]), lat=np.zeros(3))
USUAL_MM = np.full(3, 3.0)


def drawn(rain, **others):
    error = WeatherError(DEFAULT_ERROR, rain.shape[1], 86_400, age_s=0)
    return error.drawn({"rain": rain} | others, USUAL_MM, PLACES, seed=0)


def test_one_member_is_given_the_tables_mean_and_variance_and_near_places_err_alike():
    draws = drawn(np.full((1, 7, 3), 10.0), tmin=np.zeros((1, 7, 3)), tmax=np.full((1, 7, 3), 5.0))
    table, rain = DEFAULT_ERROR[:7], draws["rain"]
    mean_mm = 3 + 7 * table.rain_weight
    np.testing.assert_allclose(rain.mean(0)[:, 0], mean_mm, rtol=1e-4)
    np.testing.assert_allclose(rain.var(0)[:, 0], table.rain_dispersion * mean_mm**1.5, rtol=0.1)
    np.testing.assert_allclose(draws["tmin"].std(0)[:, 0], table.temperature_error_c, rtol=0.05)
    np.testing.assert_allclose(draws["tmax"] - draws["tmin"], 5, atol=1e-5)
    _, near, far = np.corrcoef(rain.reshape(-1, 3).T)[0]
    assert (near > 0.9, abs(far) < 0.3) == (True, True)


def test_a_narrow_ensemble_is_widened_and_a_wide_one_is_left_alone():
    narrow, wide = (np.linspace(*ends, 30)[:, None, None] * np.ones((3, 3)) for ends in ((9, 11), (0, 60)))
    assert drawn(narrow)["rain"].var(0) == pytest.approx(drawn(narrow.mean(0)[None])["rain"].var(0), rel=0.25)
    np.testing.assert_allclose(drawn(wide)["rain"], wide, rtol=1e-3, atol=1e-3)


def test_hours_add_up_to_the_days_error():
    daily = drawn(np.full((1, 2, 3), 12.0))["rain"]
    by_hour = WeatherError(DEFAULT_ERROR, 48, 3600, 0).drawn(
        {"rain": np.full((1, 48, 3), 0.5)}, USUAL_MM / 24, PLACES, 0
    )
    np.testing.assert_allclose(by_hour["rain"].reshape(-1, 2, 24, 3).sum(2), daily, rtol=1e-3)


def test_the_fit_finds_a_known_error():
    rng = np.random.default_rng(0)
    forecast = rng.exponential(3 / 0.8, (40_000, 2, 1))
    mean = 3 + np.array([[0.9], [0.5]]) * (0.8 * forecast - 3)
    variance = np.array([[1], [3]]) * mean**1.5
    fitted = fit_rain(forecast, rng.gamma(mean**2 / variance, variance / mean), np.array([3.0]))
    for name, expected in {"rain_factor": 0.8, "rain_weight": [0.9, 0.5], "rain_dispersion": [1, 3]}.items():
        np.testing.assert_allclose(fitted[name], expected, rtol=0.06)


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", DEFAULT_ERROR.assign(rain_weight=2).to_csv(), "lead_days\nsoon\n"])
def test_a_bad_table_of_errors_is_refused(tmp_path, text):
    (tmp_path / "error.csv").write_text(text)
    with pytest.raises(InputError, match=r"error\.csv"):
        read_error(tmp_path / "error.csv")


def test_crps_and_the_flood_chances_scores_against_their_formulas():
    quantiles, observed = norm.ppf([QUANTILES] * 3, 100, 10), np.array([110, 90, np.nan])
    exact = 10 * (2 * norm.cdf(1) - 1 + 2 * norm.pdf(1) - np.pi**-0.5)
    assert crps(observed, quantiles, QUANTILES) == pytest.approx(exact, rel=0.01)
    chances = flood_chances(observed, quantiles, QUANTILES, 100.0)
    assert brier(*chances) == pytest.approx(0.25)
    assert reliability_sums(*chances)[:, 3].tolist() == pytest.approx([2, 1, 1])


def test_an_archive_teaches_its_bias_outside_the_test_period_and_a_live_forecast_takes_that(tmp_path):
    basin = write_sample(tmp_path / "made", ["a", "b"])
    site = (f"basin={basin}", f"out={tmp_path / 'out'}", "device=cpu")
    api.run("preprocess", *site)
    api.run("train", *site, *BRIEF[1:])
    rain, warmth = (pd.read_csv(basin.with_name(f"{name}.csv"), index_col=0) for name in ("rain", "temperature"))
    # A quarter too wet and 2 degrees too warm, except in the test period, which must teach nothing.
    rows = [
        (rain.index[day], rain.index[at], gauge, rain[gauge].iloc[at] * wet, warmth[gauge].iloc[at] + 2)
        for days, wet in ((range(300, 405), 1.25), (range(620, 624), 5))
        for day in days
        for at in range(day + 1, day + 4)
        for gauge in "ab"
    ]
    pd.DataFrame(rows, columns=["issue_time", "time", "gauge", "rain", "temperature"]).to_csv(tmp_path / "past.csv")
    source = f"rain_forecast.file={tmp_path / 'past.csv'}"
    api.run("evaluate", *site, "evaluate.rain=archived", source)
    folder = tmp_path / "out/made/runs/routed/rain_archived"
    learned = read_error(folder / "weather_error.csv")
    for name, value in {"rain_factor": 0.8, "rain_weight": 1, "rain_dispersion": 0, "temperature_bias_c": 2}.items():
        np.testing.assert_allclose(learned[name], value, atol=1e-3)
    assert pd.read_csv(folder / "reliability.csv")["count"].sum() == 4 * 3 * 2

    def issued(error):
        api.run("forecast", *site, source, f"issue_time={rain.index[621]}", f"rain_forecast.error={error}")
        return xr.load_dataset(folder.parent / f"forecasts/{rain.index[621]}T0000/forecast.nc").isel(issue_time=0)

    hindcast = xr.load_dataset(folder / "forecasts.nc").isel(issue_time=1)
    live, bare, usual = issued(folder / "weather_error.csv"), issued("none"), issued("auto")
    np.testing.assert_allclose(live.discharge_quantile, hindcast.discharge_quantile, rtol=1e-3)
    np.testing.assert_allclose(usual.discharge, bare.discharge, rtol=1e-4)
    assert live.discharge.sum() < bare.discharge.sum()
    assert np.ptp(usual.discharge_quantile.values, -1).sum() > np.ptp(bare.discharge_quantile.values, -1).sum()


def test_training_on_an_archive_reads_its_rain_ahead_and_only_at_its_issue_times(region):
    dry = Site(region.root, "dry/basin.yaml", "dry", ())
    dry.call("preprocess")
    issued = pd.date_range("2002-03-01", "2002-10-30", freq="9D")
    rows = [(day, day + pd.Timedelta(days=lead), day.day + lead) for day in issued for lead in (1, 2, 3)]
    table = pd.DataFrame(rows, columns=["issue_time", "time", "rain"])
    table.to_csv(region.root / "archive.csv", index=False)
    archive = [f"rain_forecast.file={region.root / 'archive.csv'}"]
    on_archive = [*BRIEF, *archive, "train.weather=archived"]

    trainer = dry.trainer(*on_archive)
    rain, channels = trainer.plan.basins[0].scaler.forcing["rain"], trainer.plan.model.shape.channels
    days = pd.to_datetime(part_and_step(trainer.plan.sampler.epoch(0)[0])[1].ravel(), unit="D")
    assert set(days) <= set(issued[issued < "2002-04-25"])
    for day, batch in zip(days, (batch for step in trainer.batches(0) for batch in step), strict=True):
        np.testing.assert_allclose(
            rain.invert(batch.future_rain[0, :, 0].numpy()), day.day + np.arange(1, 4), rtol=1e-5
        )
        assert (
            batch.ahead[0, :, :, channels.index("interception")]
            > batch.forcing[0, :, :, channels.index("interception")].min()
        ).all()

    dry.call("train", *on_archive)
    assert "trained on archived" in dry.call("forecast", "device=cpu", *archive, "issue_time=2002-09-06").comment
    table.assign(rain=table.rain + 1).to_csv(region.root / "archive.csv", index=False)
    with pytest.raises(InputError, match="training or validation data has changed"):
        dry.call("train", *on_archive, "train.epochs=3")
    table[table.issue_time > "2002-05-01"].to_csv(region.root / "archive.csv", index=False)
    with pytest.raises(InputError, match="no sound forecast of 3 steps in the train period"):
        dry.call("train", *on_archive, "run=late")
