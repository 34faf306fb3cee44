"""Read a box from a file of float32 planes.

A memory map takes a page fault for each plane, and stops every thread to unmap; on a box as small as a
cutout it is twice as slow as these calls of the C library, which run without the GIL.
"""

import numpy as np
from numba import types

from cubeflow.kernels.jit import jit

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@jit
def read_box(
    file: int,
    offset: int,
    strides: tuple[int, int, int],
    shape: tuple[int, int, int],
    out: np.ndarray,
    corner: tuple[int, int, int],
) -> bool:
    """Fill `shape` voxels of `out` from `corner`, from a file descriptor. Offset and strides are in bytes.

    Gives whether the file could be read.
    """
    pitch = strides[1] // 4
    rows = np.empty((shape[1] - 1) * pitch + shape[2], np.float32)
    for z in range(shape[0]):
        done = 0
        while done < rows.nbytes:
            got = _pread(
                file, rows[done // 4 :].ctypes.data, rows.nbytes - done, offset + z * strides[0] + done
            )
            if got < 4:
                return False
            done += got - got % 4
        for y in range(shape[1]):
            source, target = rows[y * pitch :], out[corner[0] + z, corner[1] + y, corner[2] :]
            for x in range(np.uint64(shape[2])):
                target[x] = source[x]
    return True
