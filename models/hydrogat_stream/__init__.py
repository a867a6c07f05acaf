"""HydroGAT as a stream: one pass along a chunk of the record serves all of its issue times."""

from models.hydrogat_stream.model import HydroGatStream

__all__ = ["HydroGatStream"]
