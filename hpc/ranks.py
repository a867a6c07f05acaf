"""Which rank this process is, from what torchrun, mpiexec or srun put in its environment."""

import os
from dataclasses import dataclass

# The variables that hold the rank, the number of ranks and the rank on this node. The innermost launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "SLURM_LOCALID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    # A batch script has SLURM_NTASKS too, but only srun starts that many.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    size: int = 1
    local_rank: int = 0


def placement() -> Placement:
    for rank, size, local_rank in _LAUNCHERS:
        if rank in os.environ and size in os.environ:
            return Placement(int(os.environ[rank]), int(os.environ[size]), int(os.environ.get(local_rank, 0)))
    return Placement()


def in_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def share(count: int, rank: int, size: int) -> range:
    """This rank's contiguous part of `count` things."""
    return range(count * rank // size, count * (rank + 1) // size)
