"""PESTGCN: an encoder and an autoregressive decoder on several graphs of the gauges."""
