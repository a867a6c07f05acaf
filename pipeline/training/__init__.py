"""Sampling, scaling, the training loop and checkpoints."""
