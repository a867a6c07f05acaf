"""Biases of the flow duration curve."""

import numpy as np

HIGH_SHARE, MIDDLE_SHARES, LOW_SHARE = 0.02, (0.2, 0.7), 0.3
LEAST_FLOW_M3S = 1e-6  # stands for zero in a logarithm


def duration_scores(seen: np.ndarray, said: np.ndarray) -> dict[str, float]:
    """Yilmaz, Gupta and Wagener (2008), Water Resources Research 44, W09417. In percent, for series without NaN.

    fhv: of the volume of the highest 2% of flows. fms: of the logarithmic slope from 20% to 70% exceedance.
    flv: of the logarithmic volume of the lowest 30% above their minimum, with the sign reversed.
    """
    if (count := len(seen)) < 2:
        return dict.fromkeys(("fhv", "fms", "flv"), np.nan)
    curves = np.sort([seen, said])[:, ::-1]
    logs = np.log(np.where(curves > 0, curves, LEAST_FLOW_M3S))
    upper, lower = (round(share * count) for share in MIDDLE_SHARES)
    low = logs[:, -round(LOW_SHARE * count) :]
    return {
        "fhv": _bias(*curves[:, : round(HIGH_SHARE * count)].sum(1)),
        "fms": _bias(*(logs[:, upper] - logs[:, lower])),
        "flv": -_bias(*(low - low.min(1, keepdims=True)).sum(1)),
    }


def _bias(observed: float, forecast: float) -> float:
    return 100 * (forecast - observed) / (observed or np.nan)
