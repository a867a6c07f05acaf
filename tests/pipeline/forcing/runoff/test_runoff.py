import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from pipeline.conf.runoff import Runoff
from pipeline.forcing.runoff.evaporation import hargreaves_mm, radiation_mj_m2
from pipeline.forcing.runoff.model import RunoffModel
from pipeline.forcing.runoff.soil import advance, make_soil

DAY = 86_400
M = 1 - 1 / 1.56


def day(text):
    return np.array([text], "datetime64[D]").astype(int)


def loam_mm_h(wet):
    return 16.2 * wet**0.5 * (1 - (1 - wet ** (1 / M)) ** M) ** 2


def column(settings, rain_mm, hours=1.0, wet=0.5):
    soil = make_soil(settings)
    water, supply = wet * soil.capacity_mm[None], np.array(rain_mm, float)[:, None]
    fluxes = advance(soil, water, supply, 0 * supply, hours)[..., 0]
    return fluxes, water[0] / soil.capacity_mm


def weather_of(seed, steps, nodes, most_mm):
    rng = np.random.default_rng(seed)
    rain = most_mm * rng.random((steps, nodes)) ** 3 * (rng.random((steps, nodes)) < 0.4)
    rain[0], rain[rng.integers(1, steps)] = most_mm, np.nan
    return {"rain": rain, "temperature": rng.normal(5, 8, rain.shape).astype(np.float32)}


def test_hargreaves_matches_the_worked_examples_of_fao_56():
    lyon = radiation_mj_m2(day("2001-07-15"), DAY, np.array([4.8]), np.array([45 + 43 / 60]))  # example 20
    assert lyon.item() == pytest.approx(40.55, abs=0.02)
    assert hargreaves_mm(lyon, (26.6 + 14.8) / 2, 26.6 - 14.8).item() == pytest.approx(5.0, abs=0.05)
    south = radiation_mj_m2(day("2001-09-03"), DAY, np.array([0.0]), np.array([-20.0]))  # example 8
    assert south.item() == pytest.approx(32.2, abs=0.05)


@given(st.floats(-180, 180), st.floats(-85, 85), st.integers(0, 20_000))
def test_a_days_hours_share_its_radiation_and_peak_at_local_noon(lon, lat, date):
    place = np.array([lon]), np.array([lat])
    hours = radiation_mj_m2(24 * date + np.arange(1, 25), 3600, *place)[:, 0]
    assert hours.sum() == pytest.approx(radiation_mj_m2(np.array([date]), DAY, *place).item(), abs=1e-9)
    assert hours.sum() < 1 or abs((hours.argmax() + 0.5 + lon / 15) % 24 - 12) <= 0.51


@given(
    seed=st.integers(0, 10**6),
    step_s=st.sampled_from([900, 3600, DAY]),
    most_mm=st.sampled_from([0.5, 20, 400]),
    conductivity=st.sampled_from([1e-8, 4.5e-6, 1e-4]),
    n=st.sampled_from([1.09, 1.56, 2.7]),
    layers=st.sampled_from([(400,), (50, 100, 200, 300, 350), (10,) * 8]),
)
def test_the_water_balance_closes_even_in_a_cloudburst(seed, step_s, most_mm, conductivity, n, layers):
    settings = Runoff(conductivity_m_s=conductivity, n=n, layers_mm=layers)
    model, weather = RunoffModel(settings, step_s, np.zeros(3), np.full(3, 45.0)), weather_of(seed, 60, 3, most_mm)
    before = model.state.storage_mm
    out, _ = model.run(np.arange(60), weather)
    rain = np.nansum(weather["rain"], 0)
    left = sum(np.nansum(out[name], 0) for name in ("surface_runoff", "baseflow", "interception", "evaporation"))
    assert (abs(rain - left - (model.state.storage_mm - before)) <= 1e-6 * rain).all()
    for values in out.values():
        np.testing.assert_array_equal(np.isnan(values), np.isnan(weather["rain"]))
        assert np.nanmin(values) >= 0
    assert (model.state.soil_mm >= 0).all()
    assert (model.state.soil_mm <= make_soil(settings).capacity_mm * (1 + 1e-9)).all()


@pytest.mark.parametrize("rate", [0.05, 1, 8])
def test_steady_rain_gives_the_saturation_whose_conductivity_it_equals(rate):
    (runoff, _, percolation), wet = column(Runoff(), [rate * 240] * 100, hours=240.0)
    np.testing.assert_allclose(wet, brentq(lambda s: loam_mm_h(s) - rate, 0.01, 1), atol=1e-4)
    assert (percolation[-1], runoff[-1]) == pytest.approx((rate * 240, 0), rel=1e-6)


def test_rain_beyond_the_saturated_conductivity_runs_off():
    (runoff, _, percolation), wet = column(Runoff(), [100] * 60)
    assert (percolation[-1], runoff[-1], wet.min()) == pytest.approx((16.2, 100 - 16.2, 1), rel=1e-6)


def test_the_column_converges_as_its_step_shrinks():
    rain = [0, 6, 25, 40, 3] + [0] * 43
    finest, *coarser = (column(Runoff(step_minutes=step), rain, wet=0.7)[0].cumsum(1) for step in (0.1, 60, 15, 4, 1))
    errors = np.array([abs(fluxes - finest).max() for fluxes in coarser])
    assert (errors[1:] < 0.7 * errors[:-1]).all()
    assert errors[0] < 0.02 * sum(rain)


def test_thin_layers_follow_an_independent_solution_in_suction():
    def change(_, wet):
        suction, conductivity = (wet ** (-1 / M) - 1) ** (1 / 1.56) / 0.0036, loam_mm_h(wet)
        inner = (conductivity[1:] + conductivity[:-1]) / 2 * (np.diff(suction) / 5 + 1)
        return -np.diff(np.concatenate([[3], inner, conductivity[-1:]])) / (5 * (0.43 - 0.078))

    expected = solve_ivp(change, (0, 8), np.full(80, 0.5), "BDF", rtol=1e-6).y[:, -1]
    _, wet = column(Runoff(layers_mm=(5,) * 80, step_minutes=1), [3] * 8)
    assert np.ptp(expected) > 0.3
    np.testing.assert_allclose(wet, expected, atol=0.02)


def test_snow_waits_for_the_thaw_and_melts_by_degree_days():
    model = RunoffModel(Runoff(), DAY, np.zeros(1), np.zeros(1))
    packs = []
    for rain, temperature in ((20.0, -5.0), (0.0, -1.0), (0.0, 2.0), (0.0, 10.0)):
        model.run(np.array([0]), {"rain": np.array([[rain]]), "temperature": np.array([[temperature]])})
        packs.append(model.state.snow_mm.item())
    assert packs == [20, 20, 14, 0]


def test_the_canopy_holds_its_capacity_and_given_pet_wins():
    model = RunoffModel(Runoff(), DAY, np.zeros(1), np.zeros(1))
    out, _ = model.run(np.arange(3), {"rain": np.array([[10.0], [0], [0]]), "pet": np.ones((3, 1))})
    assert out["interception"][:, 0].tolist() == [1, 0.5, 0]
    assert out["evaporation"][:, 0] == pytest.approx([0, 0.5, 1])


@given(st.integers(0, 10**6), st.integers(1, 79))
def test_a_run_in_two_pieces_equals_one_so_no_step_looks_ahead(seed, cut):
    weather, steps = weather_of(seed, 80, 2, 15), np.arange(80)
    weather["rain"] = np.nan_to_num(weather["rain"])
    one, two = (RunoffModel(Runoff(), 3600, np.zeros(2), np.zeros(2)) for _ in range(2))
    whole = one.run(steps, weather)[0]
    parts = [two.run(steps[at], {k: v[at] for k, v in weather.items()})[0] for at in (slice(cut), slice(cut, None))]
    for name, values in whole.items():
        np.testing.assert_allclose(np.concatenate([part[name] for part in parts]), values, atol=1e-9)
