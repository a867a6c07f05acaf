"""USGS's continuous discharge, as hourly means."""

import functools
import itertools

import numpy as np
import pandas as pd

from pipeline.conf.fetch import site_number
from pipeline.errors import InputError
from pipeline.fetching.job import Job, progress
from pipeline.fetching.usgs import ask_usgs
from pipeline.sources.paths import digest

DISCHARGE_PARAMETER = "00060"
M3_PER_FT3 = 0.3048**3
SENTINEL = -999_999
SERIES_TOLERANCE = 0.1
_COLUMNS = ["time_series_id", "time", "value", "unit_of_measure", "qualifier"]


def fetch_discharge(job: Job) -> str:
    path, years = job.plan.files["discharge"], list(job.plan.hours("Y").values())
    if job.folder.spans(path, job.plan.first, job.plan.last, digest(job.site_ids)):
        return "up to date"
    flows: dict[str, list[np.ndarray]] = {site: [] for site in job.site_ids}
    for site, hours in progress(itertools.product(flows, years), len(flows) * len(years), "discharge", "site-year"):
        name = f"discharge-{site}-{hours[0]:%Y%m%d}-{hours[-1]:%Y%m%d}"
        flows[site].append(job.folder.piece(name, functools.partial(_hourly, job, site, hours)))
    table = pd.DataFrame({site: np.concatenate(own) for site, own in flows.items()}, years[0].append(years[1:]))
    if empty := table.columns[table.isna().all()].tolist():
        for site in empty:
            job.folder.drop_pieces(f"discharge-{site}-")
        raise InputError(
            f"site {', '.join(empty)}: USGS has no continuous discharge from {job.plan.first} to {job.plan.last}; "
            f"choose other periods, or add basin.gauges.exclude=[{','.join([*job.basin.gauges.exclude, *empty])}]"
        )
    with job.folder.writing(path, f"{job.plan.first}/{job.plan.last}/{digest(job.site_ids)}") as partial:
        table.to_csv(partial, index_label="time", date_format="%Y-%m-%dT%H:%MZ", float_format="%.6g")
    shares = table.notna().mean()
    return f"{len(shares)} sites have {shares.mean():.0%} of the hours; {shares.idxmin()} has least, {shares.min():.0%}"


def _hourly(job: Job, site: str, hours: pd.DatetimeIndex) -> np.ndarray:
    """The mean in m3/s of the readings in each hour up to and including its end, so that none is from its future."""
    start = hours[0] - pd.Timedelta(hours=1)
    readings = ask_usgs(
        "get_continuous",
        job.plan.settings,
        job.web,
        monitoring_location_id=f"USGS-{site_number(site)}",
        parameter_code=DISCHARGE_PARAMETER,
        time=f"{start:%Y-%m-%dT%H:%M:%SZ}/{hours[-1]:%Y-%m-%dT%H:%M:%SZ}",
        properties=_COLUMNS,
    )
    if readings.empty:
        return np.full(len(hours), np.nan)
    if units := set(readings.unit_of_measure) - {"ft^3/s"}:
        raise InputError(f"site {site}: USGS gives its discharge in {units.pop()!r}, and not in ft^3/s")
    unsound = readings.qualifier.map(str).str.contains(r"\b(?:ICE|EQUIP\w*|EQP)\b", case=False)
    flow = readings.value.mask(unsound | (readings.value <= SENTINEL)) * M3_PER_FT3
    hour = pd.to_datetime(readings.time, utc=True).dt.tz_localize(None).dt.ceil("h")
    series = flow.groupby([hour, readings.time_series_id]).mean().unstack().reindex(hours)
    # Two records may be two sensors, or two outlets of a dam.
    shared = series[series.count(axis=1) > 1]
    if (shared.max(axis=1) - shared.min(axis=1) > SERIES_TOLERANCE * shared.max(axis=1).abs()).mean() > 0.5:
        raise InputError(
            f"site {site}: USGS has {series.shape[1]} discharge records for {start.year} that disagree; "
            "list it in basin.gauges.exclude, or supply the discharge and add it to basin.fetch.skip"
        )
    return series.mean(axis=1).to_numpy()
