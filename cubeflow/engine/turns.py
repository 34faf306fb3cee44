"""Let threads take turns at work that is mostly Python."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_SMALL = 2**20  # voxels
_turn = threading.RLock()


def in_turn(voxels: int) -> AbstractContextManager[Any]:
    """For many NumPy calls on a cutout of this size. If it is small, one thread makes them at a time.

    NumPy gives up the GIL in each call. Threads that pass it back and forth between calls of a few
    microseconds take longer together than one would alone.
    """
    return _turn if voxels < _SMALL else nullcontext()
