"""Raw files for made-up basins."""
