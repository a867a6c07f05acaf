"""A model that moves water, and not hidden states: runoff, routing, and assimilation of the gauges."""
