"""Limits for glibc's allocator, for processes that run nothing but cubeflow.

Left to itself, it returns each array of a few MB to the system and faults it in again, which costs a
search a seventh of its time. Dask's nanny pins its limits lower still.
"""

import ctypes

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_LARGEST = 2**25  # the highest threshold for mapping that glibc takes
# A worker keeps little, since Dask pauses one whose memory is high.
WORKER_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": _LARGEST, "MALLOC_TRIM_THRESHOLD_": 2 * _LARGEST}


def reuse_freed_memory() -> None:
    """For the rest of this process's life, take all arrays from one heap, and keep what a task frees."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_ARENA_MAX, 1)  # a thread's own heap holds nothing larger than 64 MB
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 16 * _LARGEST)
