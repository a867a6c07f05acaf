"""Units, sentinels and what each quantity can be."""

import dataclasses
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.conf.basin import DAY_S
from pipeline.conf.series import Source
from pipeline.errors import InputError

SENTINELS = (-999999, -99999, -9999, -999, -99.9, -99, 9999, 9999.9, 9999.99, 65535, 99999, 999999)
M3_PER_MM_KM2 = 1000
_FLOWS = {"m3/s": 1, "cms": 1, "cumecs": 1, "l/s": 1e-3, "ft3/s": 0.3048**3, "cfs": 0.3048**3}
_FLOWS |= {"cumec": 1, "m3s": 1, "m3/sec": 1, "ft3s": 0.3048**3, "ft3/sec": 0.3048**3}
_DEPTHS: dict[str, float] = {"mm": 1, "kg/m2": 1, "millimeters": 1, "millimetres": 1, "cm": 10, "m": 1000}
_DEPTHS |= {"in": 25.4, "inch": 25.4, "inches": 25.4}
_PER_S = {"s": 1, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": DAY_S, "day": DAY_S}
_TEMPERATURES: dict[str, tuple[float, float]] = {
    "c": (1, 0),
    "celsius": (1, 0),
    "k": (1, -273.15),
    "kelvin": (1, -273.15),
}
_TEMPERATURES |= {"f": (5 / 9, -160 / 9), "fahrenheit": (5 / 9, -160 / 9)}


@dataclass(frozen=True)
class Quantity:
    units: str
    possible: tuple[float, float]  # anything else is missing
    floor: float = -math.inf  # rounding noise below it is raised to it

    @property
    def is_depth(self) -> bool:
        return self.units == "mm"


_TEMPERATURE = Quantity("degC", (-90, 60))
QUANTITIES = {
    "discharge": Quantity("m3/s", (0, 500_000)),
    "inflow": Quantity("m3/s", (-500_000, 500_000)),  # negative where water is taken out
    "rain": Quantity("mm", (-0.01, math.inf), floor=0),
    "runoff": Quantity("mm", (-0.01, 2000), floor=0),
    "pet": Quantity("mm", (-2, 50)),
    "temperature": _TEMPERATURE,
    "tmin": _TEMPERATURE,
    "tmax": _TEMPERATURE,
}


@dataclass(frozen=True)
class Conversion:
    quantity: Quantity
    scale: float | np.ndarray  # by column, for flow that is given as a depth
    offset: float
    sentinels: tuple[float, ...]

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """Values in the quantity's units, NaN where missing."""
        values = raw.astype(np.float64) * self.scale + self.offset
        low, high = self.quantity.possible
        values[is_among(raw, self.sentinels) | (values < low) | (values > high)] = np.nan
        return np.maximum(values, self.quantity.floor)


def is_among(raw: np.ndarray, codes: tuple[float, ...]) -> np.ndarray:
    """In single precision, since a file may hold -99.9 in either."""
    with np.errstate(over="ignore"):
        return np.isin(raw.astype(np.float32), np.array(codes, np.float32))


def conversion(
    path: Path,
    name: str,
    in_file: str | None,
    source: Source,
    interval_s: int,
    key: str,
    area_km2: np.ndarray | None = None,
) -> Conversion:
    """From the file's or the stated units; both together must agree. Rates become depths over `interval_s`.

    With each column's `area_km2`, a flow may be given as a depth over that area.
    """
    quantity = QUANTITIES[name]
    given = source.units or in_file
    is_flow_depth = area_km2 is not None and is_runoff_depth(given)
    written_as = QUANTITIES["runoff"] if is_flow_depth else quantity
    own = _factors(in_file, written_as, interval_s) if in_file else None
    stated = _factors(source.units, written_as, interval_s) if source.units else None
    factors = stated if source.units else own
    if factors is None:
        examples = {"m3/s": "m3/s, l/s or ft3/s", "mm": "mm, 0.1 mm, mm/h or in", "degC": "degC or K"}[quantity.units]
        if area_km2 is not None:
            examples += ", or as a depth such as mm/d"
        cause = f"{given!r} are not units of {name}" if given else "its units are not stated"
        raise InputError(f"{path}: {cause}; state {key}.units as {examples}")
    of_another = in_file and not own and any(_factors(in_file, other, interval_s) for other in QUANTITIES.values())
    if of_another or (own and stated and not np.allclose(own, stated, rtol=1e-6, atol=0)):
        raise InputError(f"{path}: says its units are {in_file}, but {key}.units says {source.units}")
    if name == "rain":
        # The envelope of the world's record falls, by duration.
        quantity = dataclasses.replace(quantity, possible=(quantity.possible[0], 422 * (interval_s / 3600) ** 0.475))
    sentinels = SENTINELS + source.nodata
    if written_as.is_depth:
        sentinels += (999, 999.9)
    scale, offset = factors
    if is_flow_depth and area_km2 is not None:
        return Conversion(quantity, scale * area_km2 * M3_PER_MM_KM2 / interval_s, offset, sentinels)
    return Conversion(quantity, scale, offset, sentinels)


def is_runoff_depth(units: str | None) -> bool:
    """Whether a flow in these units is a depth over its catchment. A plain m, cm or in is a water level's."""
    return units is not None and (is_rate(units) or spelled_plainly(units) == "mm")


def is_amount(units: str) -> bool:
    """Whether these are units of depth, energy or time, in which records may hold totals."""
    text = re.sub(r"^[\d.]+\*?", "", spelled_plainly(units))
    return text in _DEPTHS or text in _PER_S or bool(re.fullmatch(r"[km]?(j|wh)/c?m2|(hour|minute|second)s", text))


def spelled_plainly(units: str) -> str:
    """`W m-2`, `W m**-2` and `W/m²` are all `w/m2`."""
    text = re.sub(r"[()^]|\*\*", "", units.lower().strip()).replace("³", "3").replace("²", "2")
    return re.sub(r"[ .]*([a-z]+)-([12])", lambda power: f"/{power[1]}{power[2].strip('1')}", text).replace(" ", "")


def is_rate(units: str | None) -> bool:
    """Whether these are units of depth per time."""
    return units is not None and _factors(units, QUANTITIES["rain"], 1) != _factors(units, QUANTITIES["rain"], 2)


def _factors(units: str, quantity: Quantity, interval_s: int) -> tuple[float, float] | None:
    if scaled := re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*\*?\s*([^\d\s.].*)", units):  # such as 0.1 mm
        factors = _factors(scaled[2], quantity, interval_s) if float(scaled[1]) else None
        return factors and (float(scaled[1]) * factors[0], factors[1])
    text = spelled_plainly(units)
    if quantity.units == "degC":
        return _TEMPERATURES.get(re.sub(r"^(°|deg(rees?)?_?)", "", text))
    if not quantity.is_depth:
        return (_FLOWS[text], 0) if text in _FLOWS else None
    depth, _, per = text.rpartition("/")
    if depth in _DEPTHS and per in _PER_S:
        return _DEPTHS[depth] * interval_s / _PER_S[per], 0
    return (_DEPTHS[text], 0) if text in _DEPTHS else None
