"""Ranks that share out work over MPI and fail together. A single process needs no MPI library."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from hpc.errors import ClusterError

T = TypeVar("T")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class Team:
    """Every method is collective. An error on one rank is raised on all, so none is left waiting."""

    def __init__(self) -> None:
        self.rank, self.size = 0, next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), 1)
        self._world: Any = None
        if self.size == 1:
            return
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ClusterError(
                f"started as {self.size} tasks, but mpi4py finds no MPI library; load one, or run a single task"
            ) from error
        self._world, self.rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank
        if self._world.size != self.size:
            raise ClusterError(
                f"started as {self.size} tasks, but MPI joins only {self._world.size}; try srun --mpi=pmi2"
            )

    def everyone(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank, and return this rank's result."""
        if self._world is None:
            return work()
        try:
            result = work()
        except Exception as error:
            self._world.allgather(error)
            raise
        for failure in filter(None, self._world.allgather(None)):
            raise failure
        return result

    def alone(self, work: Callable[[], T]) -> T | None:
        """Run `work` on rank 0; the others wait and get None."""
        return self.everyone(lambda: work() if self.rank == 0 else None)

    def from_first(self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and hand its result to all."""
        return work() if self._world is None else self._world.bcast(self.alone(work))

    def gathered(self, work: Callable[[], T]) -> list[T]:
        """Run `work` on every rank, and hand all results to all."""
        return [work()] if self._world is None else self._world.allgather(self.everyone(work))
