"""Made-up basins without terrain, whose flow is their rain through a linear store."""

import numpy as np
import pandas as pd
import yaml
from scipy import signal

SMALL = ("device=cpu", "model.warm_up=20", "model.chunk=16", "model.width=8", "model.members=1")
BRIEF = (*SMALL, "train.epochs=2", "train.epoch_steps=4", "train.val_windows=6", "train.gauges_per_sample=3")


def write_sample(folder, ids, first="2001-01-01", step="1d", wetness=1, temperature=True, attributes=True, **keys):
    """Two years, or with step=1h a month. The second gauge drains to the first. Returns the basin file."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(folder.name.encode()))
    daily = step == "1d"
    times = pd.date_range(first, periods=730, freq="D" if daily else "h", name="time")
    per_day, shape = 1 if daily else 24, (len(times), len(ids))
    own_km2 = rng.uniform(50, 400, len(ids)).round(1)
    rain = wetness * rng.exponential(8, shape) * (rng.random(shape) < 0.35) / per_day
    flow = signal.lfilter([0.15], [1, -0.7], rain, axis=0) * own_km2 * per_day / 86.4 + 0.05
    gauges = pd.DataFrame({"id": ids, "area_km2": own_km2, "downstream_id": ""})
    gauges = gauges.assign(lon=rng.uniform(5, 9, len(ids)).round(4), lat=rng.uniform(45, 46, len(ids)).round(4))
    if len(ids) > 1:
        flow[:, 0] += flow[:, 1]
        gauges.loc[0, "area_km2"] += own_km2[1]
        gauges.loc[1, "downstream_id"] = ids[0]
    gauges.to_csv(folder / "gauges.csv", index=False)
    series = {"rain": rain, "discharge": flow, "temperature": rng.normal(12, 4, shape)}
    for name, values in series.items():
        pd.DataFrame(values, times, ids).round(4).to_csv(folder / f"{name}.csv")
    clock = {} if daily else {"timezone": "UTC"}
    forcing = {"rain": {"file": "rain.csv", "zones": "gauges", "units": "mm"} | clock}
    if temperature:
        forcing["temperature"] = {"file": "temperature.csv", "zones": "gauges", "units": "degC"} | clock
    edges = [0, 480, 600, 720]
    periods = {
        name: [str(times[start].date()), str(times[stop - 1].date())]
        for name, start, stop in zip(("train", "val", "test"), edges, edges[1:], strict=False)
    }
    basin = {"name": folder.name, "step": step, "gauges": {"file": "gauges.csv"}, "forcing": forcing}
    basin |= {"discharge": {"file": "discharge.csv", "units": "m3/s"} | clock, "periods": periods}
    basin["window"] = {"past": 10, "future": 3}
    if attributes:
        pd.DataFrame({"id": ids, "forest": rng.random(len(ids))}).to_csv(folder / "attributes.csv", index=False)
        basin["attributes"] = {"file": "attributes.csv"}
    (folder / "basin.yaml").write_text(yaml.safe_dump({key: own for key, own in (basin | keys).items() if own}))
    return folder / "basin.yaml"


def write_region(root):
    """A dry basin of seven gauges, and a wet one of other years with no temperature or attributes. They share an id."""
    write_sample(root / "dry", [*"abcdef", "07"])
    wet = {"first": "1965-03-01", "wetness": 3, "temperature": False, "attributes": False}
    write_sample(root / "wet", ["a", "x"], **wet, window={"past": 12, "future": 2})
    (root / "region.yaml").write_text("name: both\nbasins: [dry/basin.yaml, wet]\n")
    return [f"basin={root / 'region.yaml'}", f"out={root / 'out'}"]
