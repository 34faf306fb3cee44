"""Compilation settings, in one place.

Kernels are serial and release the GIL, since Dask supplies the threads. There is no `fastmath`: it
drops NaN checks and reorders sums, and a voxel's value must not depend on where its tile starts.
"""

import numba

jit = numba.njit(cache=True, nogil=True, error_model="numpy")
# Fused multiply-adds keep the order of a sum.
jit_fused = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
# For a sum over a stamp, which is the same wherever its tile starts, in whatever order it is taken.
jit_reordered = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
