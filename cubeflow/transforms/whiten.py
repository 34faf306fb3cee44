"""Bring each plane to a mean of 0 and a variance of 1."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.checks import check_count
from cubeflow.core.cube import as_cube, like
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.engine.patches import Span, patch_spans
from cubeflow.transforms.clipped_planes import clipped_planes, smooth_levels

_SLAB_VOXELS = 2**24
_MOST_PLANES = 640
_PATCH = 340  # pixels a side: one MUSE field
_MOST_PATCHES = 3  # along a side
_SAMPLES = 2**15  # of a plane


def measure_planes(cube: Any, *, clip: float = 3.0, patch: int = _PATCH) -> xr.Dataset:
    """The σ-clipped `mean` and `sigma` of each plane, NaN where it is blank.

    They come from a fixed sample of the field. Differences between neighbouring planes that are no greater
    than the sample's errors are smoothed away.

    Parameters
    ----------
    cube : cube
    clip : float
        Values further than this many σ from the mean are left out. At least 2.
    patch : int
        The side in pixels of the square that is read from each MUSE-sized field, of at most nine.

    Returns
    -------
    xarray.Dataset
        With `mean` and `sigma` along z.
    """
    cube = as_cube(cube)
    check_count(patch, "patch", 8, _PATCH)
    mean, sigma = _finish(_measure_slabs(Voxels.of(cube.data).map, cube.shape, clip, patch))
    return xr.Dataset({"mean": ("z", mean), "sigma": ("z", sigma)}, {"z": cube.z.values})


def whiten(
    cube: Any, *, clip: float = 3.0, planes: xr.Dataset | None = None, tile: Any = None
) -> xr.DataArray:
    """Subtract each plane's σ-clipped mean and divide by its σ-clipped deviation, lazily.

    Parameters
    ----------
    cube : cube
    clip : float
        As for `measure_planes`.
    planes : xarray.Dataset, optional
        From `measure_planes`. Without it, they are measured each time that the result is computed.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in units of the deviation.

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((20, 96, 96), 0)
    >>> round(float(cubeflow.whiten(5 * cube + 3).std()), 1)
    1.0
    """
    original, cube = cube, as_cube(cube)
    if planes is None:
        levels = _measure_slabs(partial(Voxels.of(cube.data).defer, finish=_finish), cube.shape, clip, _PATCH)
    elif (
        isinstance(planes, xr.Dataset)
        and {"mean", "sigma"} <= set(planes)
        and planes.sizes == {"z": len(cube)}
    ):
        levels = np.array([planes["mean"], planes["sigma"]])
    else:
        raise CubeflowError(f"planes must come from measure_planes, on a cube of {len(cube)} planes")
    return like(original, map_overlap(_whiten, cube, with_origin=True, units="", tile=tile, levels=levels))


def _measure_slabs(run: Callable[..., Any], shape: Triple, clip: float, patch: int) -> Any:
    """`clipped_planes` of each slab of planes, through `run`, which is `Voxels.map` or `Voxels.defer`."""
    if not 2 <= clip < math.inf:
        raise CubeflowError(f"clip must be a number of at least 2, not {clip!r}")
    rows, columns = (_patches(size, patch) for size in shape[1:])
    patches = [Box((0, y0, x0), (shape[0], y1, x1)) for y0, y1 in rows for x0, x1 in columns]
    area = math.prod(patches[0].shape[1:])
    slabs = Box.whole(shape).split((even(shape[0], min(_SLAB_VOXELS // area, _MOST_PLANES)), *shape[1:]))
    stride = math.ceil(math.sqrt(len(patches) * area / _SAMPLES))
    boxes = [slab.clip(patch) for slab in slabs for patch in patches]
    return run("whiten", partial(_sample, stride), boxes, then=(partial(_pool, clip), len(patches)))


def _patches(size: int, patch: int) -> list[Span]:
    count = min(-(-size // _PATCH), _MOST_PATCHES)
    return patch_spans(size, count, min(size // count, patch))


def _sample(stride: int, read: ReadBox, box: Box, _: None) -> np.ndarray:
    return read(box)[:, ::stride, ::stride].copy()


def _pool(clip: float, samples: list[np.ndarray]) -> np.ndarray:
    return clipped_planes(np.concatenate(samples, 1), clip)


def _finish(slabs: list[np.ndarray]) -> np.ndarray:
    return smooth_levels(np.concatenate(slabs, 1))


def _whiten(block: np.ndarray, levels: np.ndarray, origin: Triple) -> np.ndarray:
    mean, sigma = levels[:, origin[0] : origin[0] + len(block), None, None].astype("float32")
    block -= mean
    block /= sigma
    return block
