"""Read a box from a file of float32 planes.

A memory map takes a page fault for each plane, and stops every thread to unmap; on a box as small as a
cutout it is twice as slow as these calls of the C library, which run without the GIL.
"""

import numpy as np
from numba import types

from cubeflow.core.numerics.jit import jit

Triple = tuple[int, ...]
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@jit
def read_box(file: int, whole: Triple, start: Triple, shape: Triple, out: np.ndarray, corner: Triple) -> bool:
    """Copy a box from a file descriptor, which holds an array of shape `whole`, to `corner` of `out`.

    Gives whether the file could be read.
    """
    pitch = whole[2]
    rows = np.empty((shape[1] - 1) * pitch + shape[2], np.float32)
    for z in range(shape[0]):
        first, done = ((start[0] + z) * whole[1] + start[1]) * pitch + start[2], 0
        while done < len(rows):
            got = _pread(file, rows[done:].ctypes.data, 4 * (len(rows) - done), 4 * (first + done))
            if got < 4:
                return False
            done += got // 4
        for y in range(shape[1]):
            source, target = rows[y * pitch :], out[corner[0] + z, corner[1] + y, corner[2] :]
            for x in range(np.uint64(shape[2])):
                target[x] = source[x]
    return True
