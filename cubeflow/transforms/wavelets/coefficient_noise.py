"""Measure the noise of the wavelet coefficients.

The cube's shape and blanks fix every sample, so the result does not depend on any tiling.
"""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, even
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.patches import Span, patch_spans, read_patch, room_for, sky_cells
from cubeflow.transforms.wavelets.blocks import sample_block
from cubeflow.transforms.wavelets.lifting import plane_gains, spectral_reach
from cubeflow.transforms.wavelets.pooled_sigma import pooled_sigma, smooth_sigma
from cubeflow.transforms.wavelets.transform import band_coords, check_bands

NO_SAMPLE = (
    "the wavelet noise cannot be measured, since every sampled voxel is blank or zero: "
    "if the cube has data, convert it first, or give denoise the `noise` of a part that has"
)
_SECTION = 512  # channels a task
_PATCH = 96  # pixels a side
_SPACING = 256  # pixels of a side of the sky for each patch
_MOST_PATCHES = 4  # along a side
_SAMPLES = 4096  # of each scale of each plane


def measure_wavelet_noise(cube: Any, *, scales: int = 4, levels: int = 4) -> xr.DataArray:
    """Measure the σ of the wavelet coefficients, for each sky scale and each channel.

    This reads up to sixteen patches of the sky. Blank and exactly zero voxels count as flagged.

    Parameters
    ----------
    cube : cube
    scales, levels : int
        As for `wavelet_transform`.

    Returns
    -------
    xarray.DataArray
        Dimensions (scale, z), with the coordinates and units of `wavelet_transform`'s coefficients.
    """
    cube = as_cube(cube)
    check_bands(scales, levels)
    sigma = coefficient_sigma(cube, scales, levels, deferred=False)
    if np.isnan(sigma).any():
        raise CubeflowError(NO_SAMPLE)
    coords = {"z": cube.z.values, **band_coords(len(cube), scales, levels)}
    return xr.DataArray(sigma.T, coords, ("scale", "z"), "sigma", {"units": cube.attrs.get("units", "")})


def coefficient_sigma(cube: xr.DataArray, scales: int, levels: int, *, deferred: bool) -> Any:
    """σ as a (z, scale) array, NaN without a sample. If `deferred`, `map_overlap` computes it later."""
    voxels = Voxels.of(cube.data)
    shape, whole, step = voxels.shape, Box.whole(voxels.shape), 2**levels
    rows, columns = (_patches(size, scales) for size in shape[1:])
    area = math.prod(sum(inner.stop - inner.start for *_, inner in side) for side in (rows, columns))
    step_y = 2 ** math.ceil(math.log2(max(area / _SAMPLES, 1)) / 2)
    step_x = max(round(area / _SAMPLES / step_y), 1)
    boxes, grids = [], []
    for section in whole.split((even(shape[0], _SECTION, step), *shape[1:])):
        padded = section.grow((spectral_reach(levels), 0, 0)).align((step, 1, 1)).clip(whole)
        z = padded.start[0], padded.stop[0]
        for (cell_y, y, inner_y), (cell_x, x, inner_x) in itertools.product(rows, columns):
            patch = Box.of(*zip(z, y, x, strict=True))
            boxes.append(room_for(voxels, patch, Box.of(*zip(z, cell_y, cell_x, strict=True))))
            sky = slice(inner_y.start, inner_y.stop, step_y), slice(inner_x.start, inner_x.stop, step_x)
            grids.append((patch, (section.within(padded)[0], *sky)))
    sample, then = partial(_sample, scales, levels), (pooled_sigma, len(rows) * len(columns))
    finish = partial(_finish, levels, math.sqrt(step_y * step_x))
    if deferred:
        return voxels.defer("wavelet noise", sample, boxes, grids, then=then, finish=finish)
    return finish(voxels.map("wavelet noise", sample, boxes, grids, then=then))


def _patches(size: int, scales: int) -> list[tuple[Span, Span, slice]]:
    """Along one side of the sky: each cell, the patch in it, and the part of that clear of its edges."""
    count = min(-(-size // _SPACING), _MOST_PATCHES)
    side = size if count == 1 else min(size // count, max(_PATCH, 4 * 2**scales))
    margin = min(3 * 2**scales // 4, side // 6)
    spans = zip(sky_cells(size, count), patch_spans(size, count, side), strict=True)
    return [(cell, patch, slice(margin, side - margin)) for cell, patch in spans]


def _sample(scales: int, levels: int, read: ReadBox, room: Box, item: tuple[Box, Any]) -> np.ndarray:
    patch, grid = item
    block = read_patch(read, room, patch, lambda values: np.isfinite(values) & (values != 0))
    return sample_block(block.astype("float32", copy=False), scales, levels, grid)


def _finish(levels: int, stride: float, sections: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    sigma, counts = (np.concatenate(column) for column in zip(*sections, strict=True))
    return smooth_sigma(sigma * plane_gains(len(sigma), levels)[:, None], counts, levels, stride)
