import base64
import dataclasses
import json
import shutil
import zlib

import numpy as np
import pandas as pd
import pytest

from pipeline.report import packing, run_report
from pipeline.report.cautions import cautions
from pipeline.report.hydrographs import Hydrographs, hydrographs, largest_floods, shown_leads, skill_by_date
from pipeline.report.outline import outline
from pipeline.report.verdict import verdict
from pipeline.store.prepared import open_prepared
from tests.pipeline.report.pages import words
from tests.support import QUICK, snapshot


def scores(low, width=0.1):
    """Skill intervals from `low` (gauges, leads) up."""
    low = np.array(low, float)
    gauge, lead = np.indices(low.shape).reshape(2, -1)
    columns = {"skill": low.ravel() + 0.05, "skill_low": low.ravel() + 0 * width, "skill_high": low.ravel() + width}
    return pd.DataFrame(
        {"gauge": gauge.astype(str), "lead": lead + 1, "count": 9, "nse": 0.9, "persistence_nse": 0.8} | columns
    )


@pytest.mark.parametrize(
    ("table", "headline"),
    [
        (
            scores([[0.1, 0.2]] * 2 + [[np.nan] * 2]),
            "Better than persistence at both gauges, at every lead up to 2 d.",
        ),
        (scores([[-0.5, -0.02, 0.1, 0.1]]), "Better than persistence 3\N{EN DASH}4 d ahead. Worse 1 d ahead."),
        (scores([[0.1], [0.1], [-0.5]]), "Better than persistence at 2 of 3 gauges, at every lead up to 1 d."),
        (scores([[0.1], [-0.01]]), "Not clearly better than persistence at most gauges, at any lead."),
        (scores([[1e-7]]), "Not clearly better than persistence, at any lead."),
        (scores([[-3]]), "Worse than persistence at every lead up to 1 d."),
        (scores([[0.5, -1]], np.nan), "Too short a record to be sure. Errors were lower than persistence's 1 d ahead."),
        (scores([[np.nan]]), "No verdict: no gauge has a changing flow on record in this period."),
    ],
)
def test_the_verdict_claims_only_what_the_intervals_bear_out(table, headline):
    assert verdict(table, 86400, 1).headline == headline


def test_the_verdict_names_the_exceptions():
    assert verdict(scores([[0.1], [0.1], [np.nan], [-0.5]]), 3600, 1).details[1:] == [
        "Only 3 of the 4 gauges could be scored.",
        "Not clearly better at any lead: 3.",
        "Clearly worse at one lead or more: 3.",
    ]


def daily(observed, forecasts):
    observed, by_lead = observed[:, None], {lead: own[:, None] for lead, own in forecasts.items()}
    leads, held = {lead: f"{lead} d" for lead in forecasts}, dict.fromkeys(forecasts, observed + 2)
    return Hydrographs(np.arange(len(observed)), 86400, leads, 0 * observed, observed, held, {"r": by_lead}, {})


def test_floods_and_yearly_skill_by_hand():
    observed = np.ones(730)
    observed[[100, 400, 729]], observed[401:404] = (10, 20, 5), np.nan
    floods = largest_floods(daily(observed, {1: np.roll(np.nan_to_num(observed), 2) * 0.8}))
    assert floods[["row", "observed_m3s", "forecast_m3s", "late_steps"]][:2].to_numpy().tolist() == [
        [400, 20, 16, 2],
        [100, 10, 8, 2],
    ]
    assert floods.row.tolist()[2:] == [729]
    skill = skill_by_date(daily(observed, {1: observed + np.repeat([1, 4], 365)}), "r", 1, "Y")
    assert skill[0].to_dict() == {"1970": 0.75, "1971": -3}


def test_packing_keeps_every_step():
    values = np.array([0, 1e-3, np.nan, 2e5, -4, np.nan, 0.7], np.float32)
    planes = np.frombuffer(zlib.decompress(base64.b64decode(packing.pack(values))), np.uint8)
    codes = planes.reshape(2, -1).T.copy().view("<i2").cumsum(dtype=np.int16)
    unpacked = np.where(codes == packing.MISSING, np.nan, packing.FLOOR * np.sinh(codes * packing.FINE))
    np.testing.assert_allclose(unpacked, values, rtol=1.01e-3, atol=1e-5)


def test_hydrographs_lose_digits_then_bands_then_leads_then_years_and_last_of_all_gauges():
    flows = np.random.default_rng(0).lognormal(size=(1000, 4))
    leads, by_lead = {1: "1 d", 3: "3 d"}, {1: flows, 3: flows}
    band = dict.fromkeys(leads, (flows / 2, flows * 2))
    series = Hydrographs(np.arange(1000), 86400, leads, flows, flows, by_lead, {"r": by_lead}, band)
    notes = []
    for room_bytes in np.geomspace(100_000, 3500, 60):
        held = packing.packed(series, dict.fromkeys([2, 0, 1, 3], 100), room_bytes)
        assert len(json.dumps(held.by_gauge)) + 100 * len(held.by_gauge) <= room_bytes
        notes.append(packing.thinning(series, held))
    losses = ["within 1%", "band is drawn only 3 d", "band is left out", "forecasts are drawn only 3 d"]
    losses += ["begin on 1971-05-16", "begin on 1971-09-28", "only 3 of the 4 gauges"]
    first_said = [next(n for n, note in enumerate(notes) if loss in note) for loss in losses]
    assert notes[0] == "" and (np.diff(first_said) > 0).all()
    assert list(held.by_gauge) == [2]


def test_the_shown_leads_come_from_every_block_of_a_long_horizon():
    quantiles = np.random.default_rng(0).random((5, 2, 30, 4), np.float32)
    edges, points = shown_leads(quantiles, 3600, [0, -1]), shown_leads(quantiles[..., 1], 3600)
    assert list(edges) == list(points) == [1, 6, 12, 24, 30]
    for lead in edges:
        np.testing.assert_array_equal(edges[lead], quantiles[:, :, lead - 1, ::3])
        np.testing.assert_array_equal(points[lead], quantiles[:, :, lead - 1, 1])


def test_a_gap_between_seasons_stays_empty_and_the_cautions_name_it(shared_tiny):
    prepared, basin = open_prepared(shared_tiny.folder), shared_tiny.settings("basin.months=[1,2]").basin
    first = np.datetime64("2020-01-10", "h").astype(int)
    issued, values = first + np.array([0, 1, 10]), np.arange(9.0).reshape(3, 3)
    series = hydrographs(prepared, issued, np.ones((12, 3)), values, {"r": {1: values, 2: values}})
    assert pd.Series(series.forecasts["r"][2][:, 0], series.steps - first).dropna().to_dict() == {2: 0, 3: 3, 12: 6}
    assert np.flatnonzero(~np.isnan(series.rain[:, 0])).tolist() == [0, 1, 2, 10, 11]

    index = dataclasses.replace(prepared.index, settings={"basin.terrain.fit_to_gauges": True})
    said = " ".join(cautions(basin, "test", dataclasses.replace(prepared, index=index), series))
    assert "January to February only" in said and "agree by construction" in said
    assert "agree by construction" not in words(shared_tiny.run())


def test_the_maps_outline_encloses_the_basins_area(shared_tiny):
    prepared = open_prepared(shared_tiny.folder)
    shape = outline(prepared)
    degrees = [np.sum(x * np.roll(y, 1) - y * np.roll(x, 1)) / 2 for x, y in (ring.T for ring in shape.catchments)]
    assert abs(sum(degrees)) * 111.2**2 / shape.aspect == pytest.approx(prepared.graph.area_km2.sum(), rel=0.05)


@pytest.mark.parametrize("empty", [["SIM02"], ["SIM01", "SIM02", "SIM03"]])
def test_empty_gauges_are_named(tiny, empty):
    with tiny.discharge() as table:
        table.loc["2020-02-10":"2020-02-19", empty] = np.nan
    tiny.call("preprocess")
    tiny.call("evaluate", "device=cpu")
    tiny.call("compare")
    for folder in (tiny.run(), tiny.folder / "compare/all"):
        assert f"so no score: {', '.join(empty)}." in words(folder)
        assert ("No verdict" in words(folder)) == (len(empty) == 3)


def test_a_basin_of_one_gauge_gets_both_reports(tiny):
    alone = "basin.gauges.exclude=[SIM02,SIM03]"
    shutil.rmtree(tiny.run())
    tiny.call("preprocess", alone)
    tiny.call("train", *QUICK, alone)
    tiny.call("evaluate", "device=cpu", alone)
    tiny.call("compare", alone)
    for folder in (tiny.run(), tiny.folder / "compare/all"):
        assert "At 4 h ahead" in words(folder) and "median" not in words(folder).lower()


def test_a_variant_reports_in_its_own_folder_and_a_fault_loses_no_score(tiny, monkeypatch):
    tiny.call("evaluate", "device=cpu", "evaluate.period=val", "evaluate.hide=[SIM01]")
    folder = tiny.run() / "val-hide_SIM01"
    assert "Validation period, 2020-02-20" in words(folder) and "no observations from SIM01" in words(folder)
    assert all((folder / f"{name}.png").read_bytes()[1:4] == b"PNG" for name in ("skill", "map", "hydrograph"))

    before = snapshot(tiny.run())
    monkeypatch.setattr(run_report, "outline", None)
    for variant in ("evaluate.period=test", "evaluate.period=val"):
        with pytest.raises(TypeError):
            tiny.call("evaluate", "device=cpu", variant)
    assert before.items() <= snapshot(tiny.run()).items()
    assert (tiny.run() / "val/scores.csv").exists() and not (tiny.run() / "val/report.html").exists()
