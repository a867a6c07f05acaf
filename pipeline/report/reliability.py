"""Whether floods came as often as their chance said."""

import numpy as np
import pandas as pd

from pipeline.report import charts
from pipeline.report.charts import Chart
from pipeline.report.page import Section


def reliability_section(table: pd.DataFrame, leads: dict[int, str]) -> Section:
    """`table` is reliability.csv, and `leads` are those that the reader chooses from."""
    traces = [charts.line("Reliable", [0, 100], [0, 100], charts.GREY, "dash", 1.5, mode="lines", hoverinfo="skip")]
    for lead in leads:
        own = table[table.lead == lead]
        traces.append(
            charts.line(
                "Forecast",
                100 * own.mean_chance.to_numpy(),
                100 * own.flood_share.to_numpy(),
                charts.colour(0),
                marker={"size": 6 + 3 * np.log10(own["count"].to_numpy())},
                text=[f"{count:,} forecasts" for count in own["count"]],
                yhoverformat=".0f",
                only={"lead": lead},
            )
        )
    layout = charts.axes("Forecast chance of a flood (%)", "Floods that came (%)", range=[-3, 103])
    caption = (
        "All gauges together, in classes of chance. A point below the diagonal warned of more floods than came. "
        "Larger points stand for more forecasts; reliability.csv has their numbers."
    )
    return Section("Flood chance", [Chart("Reliability at {lead}", traces, layout, caption)])
