"""Read a box from a file of float32 planes: a chunk of a store, or a plain FITS cube.

A memory map takes a page fault for each plane, and stops every thread to unmap; on a box as small as a
cutout it is twice as slow as these calls of the C library, which run without the GIL.
"""

import numpy as np
from numba import types

from cubeflow.core.numerics.jit import jit

Triple = tuple[int, ...]
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_GAP = 1024  # values between two rows; reading more of them takes longer than another call
_BUFFER = 2**16  # values; they stay in the processor's cache


@jit
def read_box(
    file: int,
    offset: int,
    whole: Triple,
    start: Triple,
    shape: Triple,
    out: np.ndarray,
    corner: Triple,
    swap: bool,
) -> bool:
    """Copy a box from a file descriptor to `corner` of `out`. Gives whether the file could be read.

    From `offset` bytes on, the file holds an array of shape `whole`. With `swap` it is big-endian.
    """
    pitch, words = whole[2], out.view(np.uint32)
    at_once = min(max(_BUFFER // pitch, 1), shape[1]) if pitch - shape[2] <= _GAP else 1
    rows = np.empty((at_once - 1) * pitch + shape[2], np.uint32)
    for z in range(shape[0]):
        for top in range(0, shape[1], at_once):
            count, first = min(at_once, shape[1] - top), ((start[0] + z) * whole[1] + start[1] + top) * pitch
            if not _fill(file, offset + 4 * (first + start[2]), rows[: (count - 1) * pitch + shape[2]]):
                return False
            for y in range(count):
                source, target = rows[y * pitch :], words[corner[0] + z, corner[1] + top + y, corner[2] :]
                for x in range(np.uint64(shape[2])):
                    target[x] = _swapped(source[x]) if swap else source[x]
    return True


@jit
def _fill(file: int, offset: int, words: np.ndarray) -> bool:
    done = 0
    while done < len(words):
        got = _pread(file, words[done:].ctypes.data, 4 * (len(words) - done), offset + 4 * done)
        if got < 4:
            return False
        done += got // 4
    return True


@jit
def _swapped(word: np.uint32) -> np.uint32:
    return np.uint32((word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24))
