"""Hydrographs as text for the page: every step, to a fixed relative precision. `assets/page.js` unpacks them."""

import base64
import zlib
from typing import Any

import numpy as np

from pipeline.report.hydrographs import Hydrographs

# A value is FLOOR * sinh(code * PRECISION): within 0.1% of the truth, or near zero within 0.00001.
FLOOR, PRECISION, MISSING = 0.01, 0.002, -(2**15)
# With the plotting library's 5 MB, a page stays small enough to mail.
MOST_BYTES = 8_000_000


def pack(values: np.ndarray) -> str:
    """The codes' differences, with all low bytes before all high ones, which deflates best."""
    codes = np.nan_to_num(np.rint(np.arcsinh(values / FLOOR) / PRECISION), nan=MISSING).astype("<i2")
    planes = np.diff(codes, prepend=np.int16(0)).view(np.uint8).reshape(-1, 2).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 3)).decode()


def packed(series: Hydrographs) -> dict[str, Any]:
    """Series are lists by gauge. Holds the first lead, and as many of the others as fit."""
    size = 0

    def by_gauge(values: np.ndarray) -> list[str]:
        nonlocal size
        texts = [pack(column) for column in values.T]
        size += sum(map(len, texts))
        return texts

    # Persistence at a later lead is the first one's, shifted.
    shared = {"rain": series.rain, "observed": series.observed, "persistence": series.persistence[1]}
    texts = {name: by_gauge(values) for name, values in shared.items()}
    leads: dict[int, dict[str, Any]] = {}
    for lead in sorted(series.leads, key=lambda lead: (lead != series.first_lead, -lead)):
        own = {
            "forecasts": [by_gauge(by_lead[lead]) for by_lead in series.forecasts.values()],
            "band": [by_gauge(edge) for edge in series.band.get(lead, ())],
        }
        if leads and size > MOST_BYTES:
            break
        leads[lead] = own
    return texts | {
        "leads": leads,
        "code": {"floor": FLOOR, "precision": PRECISION, "missing": MISSING},
        "firstMs": int(series.steps[0]) * series.step_s * 1000,
        "steps": len(series.steps),
        "stepMs": series.step_s * 1000,
    }
