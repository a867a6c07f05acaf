"""The settings of `pipeline.bench`."""

from typing import Literal

from pydantic import PositiveInt

from pipeline.conf.learning import Model
from pipeline.conf.section import Section
from pipeline.conf.settings import Device
from pipeline.conf.speed import Speed


class BenchSettings(Section):
    size: Literal["tiny", "crb", "dsmrb", "crb_x10", "100k"] = "crb"
    """The basin whose node and gauge counts to take; or ten times crb's, or 100,000 nodes."""
    model: Model = Model()
    speed: Speed = Speed()
    batch: PositiveInt = 8
    micro_batch: PositiveInt | None = None
    """Most windows in one pass; by default what training would take."""
    device: Device = "auto"
    runs: PositiveInt = 5
    """Timed steps, after the warm-up."""
    baseline: bool = True
    """For hydrogat, also time the literal baseline; needs torch-geometric."""
