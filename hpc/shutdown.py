"""Ending a rank's process."""

import os
import sys
from typing import NoReturn

_has_backend_threads = False


def note_backend_threads() -> None:
    global _has_backend_threads
    _has_backend_threads = True


def leave(status: int) -> NoReturn:
    """Exit, with files already closed.

    DDP keeps a backend's threads alive past `destroy_process_group`. One that frees a tensor while Python shuts
    down aborts the process, which fails a finished job; so such a process skips the shutdown.
    """
    if _has_backend_threads:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
