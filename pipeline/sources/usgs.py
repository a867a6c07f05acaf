"""USGS's codes, as they appear in RDB files, in its JSON, and in tables saved from either."""

import re
from dataclasses import dataclass

import numpy as np

from pipeline.sources.headings import find
from pipeline.sources.text import Rows


@dataclass(frozen=True)
class Parameter:
    code: str
    units: str
    daily_statistic: str
    daily_word: str  # as dataretrieval puts it in a column's name


PARAMETERS = {
    "discharge": Parameter("00060", "ft3/s", "00003", "mean"),
    "inflow": Parameter("00060", "ft3/s", "00003", "mean"),
    "rain": Parameter("00045", "in", "00006", "sum"),
}
_INSTANTANEOUS = ("00000", "00011")
_CODED_COLUMN = re.compile(r"(?:(?:\d+|x)_)??(?P<parameter>\d{5})(?:_(?P<statistic>\d{5}|mean|sum))?")
_UNUSABLE = re.compile(r"\b(ice|eqp|equip)", re.IGNORECASE)


def is_coded(columns: list[str]) -> bool:
    """Whether the columns of values are named by parameter, as in 02_00060, 69928_00060_00003 or 00060_Mean."""
    return "agency_cd" in columns or any(_CODED_COLUMN.fullmatch(name) for name in columns)


def coded_columns(columns: list[str], quantity: str) -> dict[int, bool]:
    """The columns that hold the quantity, and whether each is daily."""
    if (parameter := PARAMETERS.get(quantity)) is None:
        return {}
    daily = f"{parameter.daily_statistic}|{parameter.daily_word}"
    pattern = re.compile(rf"(?:\w+_)?{parameter.code}(?:_(?:({daily})|{'|'.join(_INSTANTANEOUS)}))?")
    return {index: bool(match[1]) for index, name in enumerate(columns) if (match := pattern.fullmatch(name))}


def coded_rows(columns: list[str], rows: Rows, quantity: str) -> tuple[np.ndarray, np.ndarray]:
    """Where rows name their parameter: which of them hold the quantity, and which are daily."""

    def codes(*names: str) -> np.ndarray:
        column = find(columns, names)
        text = np.full(len(rows.lines), "") if column is None else rows.fields[:, column]
        return np.strings.zfill(text, 5)  # spreadsheets drop the zeros

    everything = np.ones(len(rows.lines), bool)
    if find(columns, ["parameter_code", "parm_cd"]) is None:
        return everything, ~everything
    if (parameter := PARAMETERS.get(quantity)) is None:
        return ~everything, ~everything
    statistic = codes("statistic_id", "stat_cd")
    daily = statistic == parameter.daily_statistic
    instantaneous = (statistic == _INSTANTANEOUS[0]) | (statistic == _INSTANTANEOUS[1])
    return (codes("parameter_code", "parm_cd") == parameter.code) & (daily | instantaneous), daily


def flagged(columns: list[str], rows: Rows, value: int) -> np.ndarray:
    """Rows whose qualifier tells of ice or of faulty equipment."""
    for name in (f"{columns[value]}_cd", "qualifier", "qualifiers"):
        if name in columns:
            flags = rows.fields[:, columns.index(name)].tolist()
            unusable = {flag for flag in set(flags) if _UNUSABLE.search(flag)}
            return np.array([flag in unusable for flag in flags])
    return np.zeros(len(rows.lines), bool)
