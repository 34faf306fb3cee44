"""Limits for glibc's allocator, for processes that run nothing but cubeflow.

Below these limits, each array of a few MB is returned to the system and faulted in again, which costs a
search a tenth of its time. Dask's nanny pins them lower still.
"""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_LARGEST = 2**25
WORKER_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": _LARGEST, "MALLOC_TRIM_THRESHOLD_": 2 * _LARGEST}


def reuse_freed_memory() -> None:
    """Set the limits for the rest of this process's life."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, _LARGEST)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST)
