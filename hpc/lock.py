"""One writer per folder, without file locks, which some cluster file systems lack."""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Self

import psutil

from hpc.errors import ClusterError

BEAT_S = 2.0
# Longer than network file systems cache a file's attributes for an open.
SILENCE_S = 30.0


def _process_space() -> str:
    """Process ids mean the same only on one boot of one machine, and in one namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace.readlink() if namespace.exists() else ''}"


class FolderLock:
    """A `.lock` file that names its owner, who keeps touching it. A dead owner's lock is taken over."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".lock"
        self._released = threading.Event()
        self._owner = {
            "token": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "space": _process_space(),
            "pid": os.getpid(),
            "started": psutil.Process().create_time(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restarts": os.environ.get("SLURM_RESTART_COUNT", "0"),
        }

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        while not self._create():
            with contextlib.suppress(FileNotFoundError):
                owner, beat = self._read()
                if self._is_alive(owner, beat):
                    job = f" (Slurm job {owner['job']})" if owner.get("job") else ""
                    raise ClusterError(
                        f"{self._path.parent}: is in use by process {owner.get('pid')} on {owner.get('host')}{job}"
                    )
                if self._read() == (owner, beat):
                    self._path.unlink()
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        if self._is_held():
            self._path.unlink()

    def confirm(self) -> None:
        """Call before writing: a process that was suspended for long may have lost its lock."""
        if not self._is_held():
            raise ClusterError(f"{self._path.parent}: another job has taken over this folder")

    def _create(self) -> bool:
        try:
            with self._path.open("x") as file:
                json.dump(self._owner, file)
        except FileExistsError:
            return False
        return True

    def _read(self) -> tuple[dict[str, Any], int]:
        with self._path.open() as file:
            beat = os.fstat(file.fileno()).st_mtime_ns
            try:
                return json.load(file), beat
            except ValueError:  # its owner is between creating and filling it, or died there
                return {}, beat

    def _is_held(self) -> bool:
        try:
            return self._read()[0] == self._owner
        except FileNotFoundError:
            return False

    def _is_alive(self, owner: dict[str, Any], beat: int) -> bool:
        if owner.get("job") and owner["job"] == self._owner["job"] and owner["restarts"] != self._owner["restarts"]:
            return False
        if owner.get("space") == self._owner["space"]:
            try:
                process = psutil.Process(owner["pid"])
                return abs(process.create_time() - owner["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False
        # Watching for a beat needs no agreement between two machines' clocks.
        deadline = time.monotonic() + SILENCE_S
        while time.monotonic() < deadline:
            time.sleep(BEAT_S / 4)
            if self._read()[1] != beat:
                return True
        return False

    def _beat(self) -> None:
        while not self._released.wait(BEAT_S):
            with contextlib.suppress(OSError):
                if self._is_held():
                    os.utime(self._path)
