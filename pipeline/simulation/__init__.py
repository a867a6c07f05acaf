"""Simulated raw files, for made-up basins and on real terrain."""
