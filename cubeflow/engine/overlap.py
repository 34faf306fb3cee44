"""Make any kernel a lazy operation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.task_spec import TaskRef

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import DIMS, as_cube, like
from cubeflow.core.errors import CubeflowError
from cubeflow.engine._dask import after
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import Chunks, Overlap
from cubeflow.engine.tiling import check_tile, plan_tile

PerAxis = int | Sequence[int] | Mapping[str, int]
_BOUNDARIES = ("none", "reflect", "symmetric", "edge")


def map_overlap(
    kernel: Callable[..., np.ndarray],
    cube: Any,
    *others: Any,
    halo: PerAxis = 0,
    boundary: str | float = "none",
    align: PerAxis = 1,
    with_origin: bool = False,
    with_core: bool = False,
    dtype: Any = "float32",
    units: str | None = None,
    tile: Sequence[int] | None = None,
    **kwargs: Any,
) -> xr.DataArray:
    """Apply a kernel to a cube lazily, one overlapping tile at a time.

    Chains of these operations fuse: each tile is one task, which reads its own summed halo.

    Parameters
    ----------
    kernel : callable
        ``kernel(block, *other_blocks, **kwargs)`` takes float32 (z, y, x) arrays, which it may
        overwrite, and returns an array of the same shape. The halo is trimmed afterwards.
    cube, *others : cube
        Cubes of one shape.
    halo : int, (z, y, x) or dict by axis name
        How far the kernel looks from a voxel. It may exceed a tile, or the cube.
    boundary : {"none", "reflect", "symmetric", "edge"} or float
        With "none", blocks stop at the cube's edges, so the kernel's own edge rule applies. The
        others pad as `numpy.pad` does, and a number pads with that value.
    align : int, (z, y, x) or dict by axis name
        Blocks start and stop at multiples of this, as decimating kernels need.
    with_origin : bool
        Also pass ``origin=(z, y, x)``, the index of the block's first voxel.
    with_core : bool
        Also pass ``core``, the slices of the block that will be kept. The kernel may return only that.
    dtype : dtype
        Of the result.
    units : str, optional
        Of the result; by default the cube's.
    tile : (z, y, x), optional
        By default sized from the halo and the memory available.
    **kwargs
        For the kernel. A `dask.delayed` value, such as a statistic of the whole cube, is computed first.

    Returns
    -------
    xarray.DataArray
        Lazy, with the cube's coordinates.

    Examples
    --------
    >>> import cubeflow, scipy.ndimage
    >>> cube, _ = cubeflow.simulate_cube((40, 32, 32))
    >>> smooth = cubeflow.map_overlap(scipy.ndimage.uniform_filter, cube, halo={"z": 2}, size=(5, 1, 1))
    >>> smooth.shape
    (40, 32, 32)
    """
    cubes = [as_cube(each) for each in (cube, *others)]
    if len({each.shape for each in cubes}) > 1:
        raise CubeflowError(f"the cubes must have one shape, not {[each.shape for each in cubes]}")
    if isinstance(boundary, str) and boundary not in _BOUNDARIES:
        raise CubeflowError(f"boundary must be a number or one of {_BOUNDARIES}, not {boundary!r}")
    deferred = tuple(value for value in kwargs.values() if isinstance(value, Delayed))
    plain = {key: TaskRef(v.key) if isinstance(v, Delayed) else v for key, v in kwargs.items()}
    first, *rest = (_voxels(each.data, deferred) for each in cubes)
    reader = Overlap(
        partial(_call, kernel, with_origin, with_core, plain),
        [voxels.reader for voxels in (first, *rest)],
        per_axis(halo, "halo", 0),
        boundary,
        per_axis(align, "align", 1),
        np.dtype(dtype),
        tuple(value.key for value in deferred),
        with_core,
    )
    tile = plan_tile(reader.shape, reader.halo, 12 + 4 * len(cubes), reader.align) if tile is None else tile
    label = getattr(getattr(kernel, "func", kernel), "__name__", "overlap").strip("_<>")
    voxels = first.then(reader, *rest, Voxels(reader, deferred))
    result = cubes[0].copy(deep=False, data=voxels.lazy(label, check_tile(tile)))
    return like(cube, result if units is None else result.assign_attrs(units=units))


def per_axis(value: PerAxis, name: str, least: int) -> Triple:
    """One integer of at least `least` for each of (z, y, x)."""
    if isinstance(value, Mapping):
        sizes = [value.get(dim, least) for dim in DIMS] if set(value) <= set(DIMS) else []
    else:
        sizes = list(np.broadcast_to(value, 3) if np.ndim(value) == 0 else np.asarray(value))
    if len(sizes) != 3 or not all(isinstance(n, int | np.integer) and n >= least for n in sizes):
        raise CubeflowError(f"{name} must give integers of at least {least} for z, y and x, not {value!r}")
    return tuple(map(int, sizes))


def _voxels(data: Any, deferred: tuple[Delayed, ...]) -> Voxels:
    voxels = Voxels.of(data)
    if deferred and not all(isinstance(each, Delayed) for each in voxels.arrays):
        return Voxels.of(after(data, deferred))
    return voxels


def _call(
    kernel: Callable[..., np.ndarray],
    with_origin: bool,
    with_core: bool,
    kwargs: dict[str, Any],
    blocks: list[np.ndarray],
    seen: Box,
    box: Box,
    chunks: Chunks,
) -> np.ndarray:
    kwargs = {
        key: chunks[value.key] if isinstance(value, TaskRef) else value for key, value in kwargs.items()
    }
    if with_origin:
        kwargs["origin"] = seen.start
    if with_core:
        kwargs["core"] = box.within(seen)
    return kernel(*(block.astype("float32", copy=False) for block in blocks), **kwargs)
