"""The settings of `pipeline.bench`."""

from typing import Literal

from pydantic import PositiveInt

from pipeline.conf.section import Section
from pipeline.conf.settings import Device, Model
from pipeline.conf.speed import Speed


class BenchSettings(Section):
    size: Literal["tiny", "crb", "dsmrb"] = "crb"
    """The basin whose node and gauge counts to take."""
    model: Model = Model()
    speed: Speed = Speed()
    batch: PositiveInt = 8
    micro_batch: PositiveInt | None = None
    """Most windows in one pass; by default what training would take."""
    device: Device = "auto"
    runs: PositiveInt = 5
    """Timed steps, after two of warm-up."""
