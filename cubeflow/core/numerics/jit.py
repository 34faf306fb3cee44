"""Compilation settings, in one place.

Kernels are serial and release the GIL, since Dask supplies the threads. There is no full `fastmath`: it
drops NaN checks and reorders sums, and a voxel's value must not depend on where its tile starts.

Every user's first search waits for the compiler. Plain loops compile quickly, whereas assigning an array or
a tuple to a slice costs seconds, and each of NumPy's functions a part of one.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba


def compiler(*fastmath: str) -> Callable[[Any], Any]:
    """A decorator that compiles with these of LLVM's liberties, and caches on disk where it can."""
    njit = partial(numba.njit, nogil=True, error_model="numpy", fastmath=set(fastmath) or False)

    def decorate(function: Any) -> Any:
        try:
            return njit(function, cache=True)
        except RuntimeError:  # no writable cache; a shared folder would be unsafe, since it holds pickles
            _warn_once()
            return njit(function)

    return decorate


@cache
def _warn_once() -> None:
    logging.getLogger("cubeflow").warning(
        "neither cubeflow's folder nor your home can be written to, so each run compiles its kernels anew: "
        "set NUMBA_CACHE_DIR to a folder of your own to keep them"
    )


jit = compiler()
# Fused multiply-adds keep the order of a sum.
jit_fused = compiler("contract")
# For a sum over a stamp, which is the same wherever its tile starts, in whatever order it is taken.
jit_reordered = compiler("contract", "reassoc")
