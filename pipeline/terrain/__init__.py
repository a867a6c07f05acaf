"""From a DEM or D8 raster to a checked river network."""
