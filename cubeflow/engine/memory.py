"""Let tasks reuse the memory that they free."""

import ctypes
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST = 2**25


@cache
def reuse_freed_memory() -> None:
    """Give glibc the limits that it reaches by itself in a process that frees large arrays.

    Below them, each block of a few MB is returned to the system and faulted in again, which costs a
    search a tenth of its time. Dask's nanny pins them lower still.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, _LARGEST)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST)
