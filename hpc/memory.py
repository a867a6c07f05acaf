"""Keeping freed memory for the next step, and measuring the most in use."""

import ctypes
import platform
import re
import resource
from pathlib import Path

import torch

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the kernel, and faulting them in again costs a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_TRIM_THRESHOLD, 2**31 - 1), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(option, size)


def peak_gib(device: torch.device) -> float:
    """On a GPU its tensors; on a CPU the whole process, libraries included."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    status = Path("/proc/self/status")  # Linux's `getrusage` would start from the parent's peak
    if found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text() if status.exists() else ""):
        return int(found[1]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30  # bytes on macOS
