import numpy as np
import pandas as pd
import pytest
from scipy import stats

from models import QUANTILES
from pipeline.conf.section import Table
from pipeline.errors import InputError
from pipeline.inference.distribution import Forecasts
from pipeline.inference.passing import DECORRELATION, chance_by_lead
from pipeline.inference.return_periods import annual_maxima, return_flows
from pipeline.sources.levels import read_levels, read_ratings

RATINGS = "id,level_m,discharge_m3s\n007,2,30\n007,1,10\n"


def normal(means):
    point = np.array(means, float)[None, None]
    return Forecasts(point, point[..., None] + stats.norm.ppf(QUANTILES))


def test_the_chance_within_the_horizon_is_that_of_correlated_errors():
    member, leads = normal([10, 10.5, 10.2, 9]), np.arange(1, 5)
    scores = stats.norm.isf(member.chance_above(np.full((1, 1, 1), 11.0))[0, 0])
    correlation = (np.minimum.outer(leads, leads) / np.maximum.outer(leads, leads)) ** DECORRELATION
    exact = [1 - stats.multivariate_normal(cov=correlation[:n, :n]).cdf(scores[:n]) for n in leads]
    np.testing.assert_allclose(chance_by_lead([member], np.array([11.0]))[0], exact, atol=0.02)
    assert np.isnan(chance_by_lead([member], np.array([np.nan]))).all()


@pytest.mark.parametrize("has_band", [True, False])
def test_members_that_peak_on_different_days_add_up(has_band):
    members = [normal(means) for means in ([50, 10, 10], [10, 50, 50], [10, 10, 50], [10, 10, 10])]
    members = members if has_band else [Forecasts(member.point, None) for member in members]
    np.testing.assert_allclose(chance_by_lead(members, np.array([30.0]))[0], [0.25, 0.5, 0.75], atol=1e-3)


def test_return_flows_find_a_known_distribution_and_their_interval_holds_it():
    river, periods = stats.genextreme(-0.1, 100, 35), np.array([2, 20])
    truth = river.isf(1 / periods)[:, None]
    flows = return_flows(list(river.rvs((200, 30), random_state=0)), periods)
    np.testing.assert_allclose(flows.best.mean(1), truth[:, 0], rtol=0.02)
    np.testing.assert_allclose(((flows.low < truth) & (truth < flows.high)).mean(1), 0.9, atol=0.05)
    too_short, mostly_dry = np.arange(9.0), np.append(np.zeros(15), [3, 4, 9])
    assert np.isnan(return_flows([too_short, mostly_dry], periods).best).all()


def test_a_winters_flood_counts_once_and_a_year_with_gaps_not_at_all():
    days = pd.date_range("2000-07-01", "2003-06-30")
    flow = pd.Series(np.where(days.month == 7, 1.0, 5.0), days)
    flow["2000-12-31"], flow["2001-01-01"], flow["2003-02-01"] = 90, 80, 70
    flow["2001-10":"2002-03"] = np.nan
    steps = days.to_numpy().astype("datetime64[D]").astype(int)
    assert annual_maxima(steps, 86_400, flow.to_numpy()[:, None])[0].tolist() == [90, 70]


def read(folder, levels, ratings=RATINGS):
    notes, ids = [], ["007", "b"]
    for name, text in (("levels.csv", levels), ("ratings.csv", ratings)):
        (folder / name).write_text(text)
    rated = read_ratings(Table(file=folder / "ratings.csv"), ids, notes)
    return rated, read_levels(Table(file=folder / "levels.csv"), ids, rated, notes), notes


def test_levels_are_read_in_their_units_and_through_the_rating(tmp_path):
    ratings = "Station;Stage (cm);Flow (m³/s)\n7;100;10,5\n7;200;30,5\n"
    table = "id,name,Alert (ft),Major flood (cfs),major_flood_m\n7,A,5,,2\nb,B,,1000,\ntypo,C,1,2,\n"
    rated, levels, notes = read(tmp_path, table, ratings)
    np.testing.assert_allclose(rated[0].level_at(np.array([5, 20.5, 31])), [np.nan, 1.5, np.nan])
    assert list(levels) == ["alert", "major flood"]
    np.testing.assert_allclose(list(levels.values()), [[20.98, np.nan], [30.5, 28.3168]], rtol=1e-5)
    assert notes == ["levels.csv has rows for typo, which this forecast does not have."]


@pytest.mark.parametrize(
    ("levels", "ratings", "message"),
    [
        ("id,alert_m,major\n007,1,2\n", RATINGS, "column major states no unit"),
        ("id,alert_m\nb,1\n", RATINGS, "line 2: the level alert of b .* needs a rating"),
        ("id,alert_m\n007,251\n", RATINGS, "251 m, but its rating runs from 1 to 2 m"),
        ("id,alert_m,major_m3s\n007,2,20\n", RATINGS, "must rise in the order alert, major"),
        ("id,alert_m,alert_m3s\n007,2,20\n", RATINGS, "stated in two columns"),
        ("id,alert_m3s\nb,1\nb,2\n", RATINGS, "line 3: b is listed twice"),
        ("id,alert_m3s\nb,0\n", RATINGS, "leave it empty if unknown"),
        ("id,alert_m3s\nc,1\n", RATINGS, "has no row for any of 007, b"),
        ("", RATINGS + "007,3,20\n", "line 4: .* must not fall"),
        ("", RATINGS + "007,3,\n", "line 4: .* needs a level, and a flow"),
        ("", RATINGS + "b,3,20\n", "two different flows"),
        ("", "id,level,flow\nb,1,2\n", "needs one column of levels and one of flows"),
    ],
)
def test_a_faulty_table_is_refused_by_line_and_cause(tmp_path, levels, ratings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, levels, ratings)
