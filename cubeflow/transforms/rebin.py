"""Average neighbouring voxels."""

import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Triple
from cubeflow.core.cube import DIMS, as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import PerAxis, per_axis
from cubeflow.engine.readers import Reduced
from cubeflow.engine.tiling import check_tile, plan_tile


def rebin(cube: Any, factors: PerAxis, *, tile: Any = None) -> xr.DataArray:
    """Average cells of voxels lazily, ignoring blanks. Voxels that fill no whole cell are dropped.

    This is ``cube.coarsen(..., boundary="trim").mean()``, but it fuses with other operations.

    Parameters
    ----------
    cube : cube
    factors : (z, y, x) or dict by axis name
        Such as ``{"z": 4}``.
    tile : (z, y, x), optional
        Of the result.

    Returns
    -------
    xarray.DataArray
        Lazy, with the coordinates of the larger voxels.

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((22, 32, 32), 0)
    >>> cubeflow.rebin(cube, {"z": 4}).shape
    (5, 32, 32)
    """
    cube, factors = as_cube(cube), per_axis(factors, "factors", 1)
    shape = tuple(size // factor for size, factor in zip(cube.shape, factors, strict=True))
    if not all(shape):
        raise CubeflowError(f"factors {factors} exceed the cube's shape {cube.shape}")
    fine = Voxels.of(cube.data)
    reader = Reduced(partial(_mean, factors), fine.reader, factors, shape)
    tile = plan_tile(shape, reader.halo, 48) if tile is None else check_tile(tile)
    cells = cube.coords.to_dataset().coarsen(dict(zip(DIMS, factors, strict=True)), boundary="trim")
    data = fine.then(reader).lazy("rebin", tile)
    return xr.DataArray(data, cells.mean().coords, DIMS, cube.name, cube.attrs)


def _mean(factors: Triple, block: np.ndarray, origin: Triple, out: np.ndarray) -> None:
    ones, counts = np.ones(len(block), "float32"), np.full((1, 1, 1), math.prod(factors), "float32")
    bin_weighted(block.astype("float32", copy=False), ones, factors, out)
    if np.isnan(block.min()):
        bin_weighted((~np.isnan(block)).astype("float32"), ones, factors, counts := np.empty_like(out))
    with np.errstate(invalid="ignore"):
        out /= counts
