"""Running totals, of forecasts and of records alike: each counts from a start, and later ones may share that start."""

from dataclasses import dataclass

import numpy as np

from pipeline.conf.basin import DAY_S

# GRIB packs each field on its own, so a total may fall by this much and this share.
NOISE_MM = 0.25
NOISE_SHARE = 0.002
BUCKET_HOURS = (24, 12, 8, 6, 4, 3, 2, 1)  # those that are looked for
# The rows of a tally: three counts of changes, and the sums of the rises, of the falls, and of the slight falls alone.
RISES, LEVELS, FALLS, RISEN, FALLEN, SAGGED = range(6)


def bucket_starts(end_s: np.ndarray, bucket_s: int, restart_s: int = 0) -> np.ndarray:
    """Since when each total counts. One that ends at a restart holds the whole bucket before it."""
    return (end_s - 1 - restart_s) // bucket_s * bucket_s + restart_s


def earlier_totals(start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
    """For each total, the index of the one to subtract from it: the longest before it from the same start, or -1."""
    order = np.lexsort((end_s, start_s))
    shares_start = np.diff(start_s[order]) == 0
    earlier = np.full(len(order), -1)
    earlier[order[1:][shares_start]] = order[:-1][shares_start]
    return earlier


def has_fallen(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return before - after > NOISE_MM + NOISE_SHARE * before


def held(totals: np.ndarray) -> np.ndarray:
    """Totals that never fall along the first axis. Clipping each difference at zero instead would add rain."""
    return np.where(np.isnan(totals), np.nan, np.fmax.accumulate(totals))


def own_amounts(
    totals: np.ndarray, start_s: np.ndarray, length_s: np.ndarray, end_s: np.ndarray, interval_s: int, may_fall: bool
) -> np.ndarray:
    """Each record's amount from totals (records, columns) in order of time. It is NaN after a gap or a fall.

    `start_s` and `length_s` go by the clock on which totals restart, which may have summer time, and `end_s` by UTC.
    Totals of evaporation `may_fall`, as dew forms. Those of rain fall only by noise, or as a gauge is emptied.
    """
    earlier = earlier_totals(start_s, end_s)
    is_first = earlier < 0
    has_dropped = np.zeros(totals.shape, bool)
    if not may_fall:
        has_dropped = has_fallen(_carried_forward(totals)[earlier], totals) & ~is_first[:, None]
        totals = _held_between(totals, is_first[:, None] | has_dropped)
    amounts = np.where(is_first[:, None], totals, totals - totals[earlier])
    amounts[has_dropped] = np.nan
    amounts[np.where(is_first, length_s, end_s - end_s[earlier]) != interval_s] = np.nan
    return amounts


def _carried_forward(values: np.ndarray) -> np.ndarray:
    rows = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(rows), 0)


def _held_between(totals: np.ndarray, restarts: np.ndarray) -> np.ndarray:
    """Each stretch between restarts is lifted above the last, so that one pass holds them all."""
    lift = restarts.cumsum(0) * np.ceil(2 * np.abs(np.nan_to_num(totals)).max() + 1)
    return held(totals + lift) - lift


@dataclass(frozen=True)
class Buckets:
    """How totals restart. With no `hours`, they do so at no fixed time."""

    hours: int | None = None
    restart_hour: float = 0


class Changes:
    """How a series changes from one record to the next, by the time of day, which shows whether it holds totals.

    Amounts fall as often and as far as they rise. Totals rise or stay level, and fall only where they restart.
    """

    def __init__(self, interval_s: int, least: float, is_rain: bool, follows_the_sun: bool) -> None:
        """Changes among values up to `least` are noise."""
        self._interval_s = interval_s
        self._least = least
        self._is_rain = is_rain
        self._follows_the_sun = follows_the_sun
        self._tally = np.zeros((SAGGED + 1, DAY_S // interval_s))  # by the time of day at which a record starts

    def add(self, values: np.ndarray, start_s: np.ndarray) -> None:
        """One value for each record, in order of time, and when its own interval starts."""
        change = np.diff(values)
        larger = np.maximum(values[:-1], values[1:])
        counts = (np.diff(start_s) == self._interval_s) & (larger > self._least)
        change = change[counts]
        share = change / larger[counts]
        time_of_day = start_s[1:][counts] % DAY_S // self._interval_s
        is_fall = share < -0.05
        loss = (-change).clip(0)
        kinds = (share > 0.005, np.abs(share) <= 0.005, is_fall, change.clip(0), loss, loss * ~is_fall)
        for row, weights in zip(self._tally, kinds, strict=True):
            row += np.bincount(time_of_day, weights, len(row))

    def buckets(self) -> Buckets | None:
        """The restarts with which the values would be running totals, or None if they do not look like any."""
        if self._follows_the_sun and self._interval_s > 3 * 3600:
            return None  # so few values a day may well rise until dusk
        for hours in BUCKET_HOURS:
            records, rest = divmod(3600 * hours, self._interval_s)
            if rest or records < 2:
                continue
            by_place_in_bucket = self._tally.reshape(len(self._tally), -1, records).sum(1)
            restart = int(by_place_in_bucket[FALLS].argmax())
            at_restart = by_place_in_bucket[:, restart]
            within = by_place_in_bucket.sum(1) - at_restart
            if at_restart[FALLS] > 2 * at_restart[LEVELS] and self._are_totals(within, records):
                return Buckets(hours, restart * self._interval_s / 3600)
        return Buckets() if self._is_counter() else None

    def contradict(self, buckets: Buckets) -> bool:
        """Whether values that are read as totals run on through their restarts, or fall far too often between."""
        within = self._tally.sum(1)
        if buckets.hours:
            records = 3600 * buckets.hours // self._interval_s
            restart = round(buckets.restart_hour * 3600 / self._interval_s) % records
            at_restart = self._tally[:, restart::records].sum(1)
            if at_restart[LEVELS] >= max(4, at_restart[FALLS]):
                return True
            within -= at_restart
        rises, _, falls, risen, fallen, _ = within
        most_per_rise = 0.05 if buckets.hours else 0.6
        return falls >= max(4, most_per_rise * rises) and fallen > 0.2 * risen

    def _is_counter(self) -> bool:
        """A counter stays level through every dry spell, and is emptied now and then. It never recedes slowly."""
        rises, levels, falls, risen, _, sagged = self._tally.sum(1)
        if sagged > 0.1 * risen:
            return False
        if self._is_rain:
            is_long_enough = rises >= 30 or (rises >= 4 and levels >= max(rises, 12))
            return is_long_enough and falls <= rises / 3
        # Evaporation or melt may well grow from day to day, all through a spring.
        return rises >= max(100, levels / 10) and falls <= rises / 100

    def _are_totals(self, within: np.ndarray, records: int) -> bool:
        rises, levels, falls, risen, fallen, _ = within
        # In a short bucket, afternoon storms alone make real amounts rise far more often than they fall.
        most_share = 0.1 if records >= 8 else 0.01
        if falls > most_share * (rises + levels) or fallen > most_share * risen:
            return False
        stays_level = rises >= 3 and levels >= 6 and rises + levels >= 16
        only_rises = rises >= 36 and (self._interval_s <= 3600 or not self._follows_the_sun)
        return stays_level or only_rises
