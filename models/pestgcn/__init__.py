"""PESTGCN: an encoder and an autoregressive decoder on several graphs of the gauges."""

from models.pestgcn.model import PestGcn

__all__ = ["PestGcn"]
