"""Tuning of this process's memory allocator."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


@cache
def keep_freed_memory() -> None:
    """Make glibc keep large freed blocks. Otherwise it returns them, and every batch faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


def release_freed_memory() -> None:
    """Return to the system what `keep_freed_memory` has kept, after work that will not come again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
