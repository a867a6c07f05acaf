"""Which rank this process is, from what torchrun or srun put in its environment."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    size: int = 1
    local_rank: int = 0


def placement() -> Placement:
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return Placement(int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0)))
    # A batch script has SLURM_NTASKS too, but only srun starts that many.
    if "SLURM_STEP_NUM_TASKS" in env and "SLURM_PROCID" in env:
        return Placement(int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"]), int(env.get("SLURM_LOCALID", 0)))
    return Placement()


def is_first() -> bool:
    """Whether this is rank 0, under mpiexec too."""
    under_mpi = os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK"))
    return placement().rank == 0 if under_mpi is None or "RANK" in os.environ else under_mpi == "0"


def in_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def share(count: int, rank: int, size: int) -> range:
    """This rank's contiguous part of `count` things."""
    return range(count * rank // size, count * (rank + 1) // size)
