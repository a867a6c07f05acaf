"""Ranks, process groups, MPI, signals, locks and Slurm submission. Knows no hydrology."""
