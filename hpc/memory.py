"""Keeping freed memory for the next step."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the kernel, and faulting them in again costs a fifth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_TRIM_THRESHOLD, 2**31 - 1), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(option, size)
