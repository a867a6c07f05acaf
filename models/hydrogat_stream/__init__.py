"""HydroGAT as a stream: one pass along a chunk of the record serves all of its issue times."""
