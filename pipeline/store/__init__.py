"""The prepared files: `graph.h5` and the shards."""
