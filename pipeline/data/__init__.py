"""From the prepared files to a model's batches, and a run's checkpoint. Training and inference both stand on it."""
