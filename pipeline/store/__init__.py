"""The prepared files and their readers: `graph.h5`, the shards and `prepared.yaml`."""
