"""All files of a rain forecast or of an archive of them, whatever their format."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.conf.clock import label
from pipeline.conf.rain_forecast import RainForecast
from pipeline.errors import InputError
from pipeline.sources.cubes import open_dataset
from pipeline.sources.forecast_cubes import ForecastCube
from pipeline.sources.forecast_grib import ForecastMessages, grib_slabs, is_grib
from pipeline.sources.forecast_tables import ForecastTable
from pipeline.sources.grib import open_grib
from pipeline.sources.leads import Member, Slab, Span, Step, require_agreement, schedule
from pipeline.sources.paths import is_table, matching_files


class Forecast:
    """The fields of one initial time, by their headers."""

    def __init__(self, slabs: list[Slab], source: RainForecast) -> None:
        self.slabs, self.initial_s = slabs, slabs[0].initial_s
        where = slabs[0].path if len({slab.path for slab in slabs}) == 1 else source.file
        self.name = f"{where}: the rain forecast of {label(self.initial_s)}"
        self._spans: dict[Member, set[Span]] = defaultdict(set)
        for slab in slabs:
            spans = set(slab.spans)
            for member in slab.members:
                self._spans[member] |= spans
        self.members = sorted(self._spans, key=lambda member: (isinstance(member, str), member))
        self.schedule = schedule(frozenset().union(*self._spans.values()), source.stamp)
        if len(self.schedule.steps) > 1 and all(slab.bounded for slab in slabs):
            require_agreement(where, any(span.start_s != step.start_s for step, span in self._totals()), source)

    def steps(self, start_s: int, end_s: int) -> list[Step]:
        """Those that reach into this range of leads, as far as the forecast goes. None may be missing."""
        steps = [step for step in self.schedule.steps if step.end_s > start_s and step.start_s < end_s]
        reached = min(start_s, steps[0].start_s) if steps else start_s
        for step in steps:
            if step.start_s != reached:
                raise self._missing(reached, step.start_s)
            reached = step.end_s
            for member in self.members:
                if step.total not in self._spans[member] or (step.before and step.before not in self._spans[member]):
                    raise self._missing(step.start_s, step.end_s, f" in member {member}")
        if reached < min(end_s, self.last_lead_s):
            later = (step.start_s for step in self.schedule.steps if step.start_s > reached)
            raise self._missing(reached, next(later, self.last_lead_s))
        return steps

    @property
    def last_lead_s(self) -> int:
        return max([span.end_s for span in self.schedule.length_s] + [step.end_s for step in self.schedule.steps])

    def _totals(self) -> Iterator[tuple[Step, Span]]:
        by_end = {step.end_s: step for step in self.schedule.steps}
        return ((by_end[span.end_s], span) for span in self.schedule.length_s if span.end_s in by_end)

    def _missing(self, start_s: int, end_s: int, whose: str = "") -> InputError:
        return InputError(f"{self.name} has a missing lead{whose}, between {start_s / 3600:g} and {end_s / 3600:g} h")


def list_slabs(source: RainForecast, tables: Collection[ForecastTable]) -> dict[int, list[Slab]]:
    """By initial time: those of the source's `tables`, and of its grids, whose headers alone are read."""
    slabs = [slab for table in tables for slab in table.slabs]
    grids = [path for path in matching_files(source.file) if not is_table(path)]
    gribs = [path for path in grids if is_grib(path)]
    if gribs:
        slabs += grib_slabs(gribs, source)
    for path in sorted(set(grids) - set(gribs)):
        with open_dataset(path) as file:
            slabs += ForecastCube(path, file, source).slabs()
    by_time = defaultdict(list)
    for slab in slabs:
        by_time[slab.initial_s].append(slab)
    return dict(sorted(by_time.items()))


@contextmanager
def open_forecast(path: Path, source: RainForecast) -> Iterator[ForecastCube | ForecastMessages]:
    if is_grib(path):
        with open_grib(path) as messages:
            yield ForecastMessages(path, messages, source)
    else:
        with open_dataset(path) as file:
            yield ForecastCube(path, file, source)
