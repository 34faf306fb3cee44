"""A radio cube's background, and the cube without it, as lazy cubes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple
from cubeflow.engine.overlap import map_overlap
from cubeflow.radio.noise.model import Noise, require_radio


def subtract_background(cube: Any, noise: Noise, *, tile: Any = None) -> xr.DataArray:
    """The cube as a search sees it, in its own unit, lazily: without its background, and blank where flagged.

    Parameters
    ----------
    cube : cube
    noise : Noise
        From `measure_noise`. Its `notes` say what the background holds.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in the cube's unit.
    """
    return _lazy(_cleaned, cube, noise, tile)


def background(cube: Any, noise: Noise, *, tile: Any = None) -> xr.DataArray:
    """What `subtract_background` takes from each voxel, lazily.

    Parameters
    ----------
    cube : cube
    noise : Noise
        From `measure_noise`.
    tile : (z, y, x), optional

    Returns
    -------
    xarray.DataArray
        Lazy, in the cube's unit.
    """
    return _lazy(_background, cube, noise, tile)


def _lazy(kernel: Callable[..., np.ndarray], cube: Any, noise: Noise, tile: Any) -> xr.DataArray:
    require_radio(cube, noise)
    others = [] if noise.relative is None else [noise.relative]
    return map_overlap(
        partial(kernel, replace(noise, relative=None)), cube, *others, with_origin=True, tile=tile
    )


def _cleaned(noise: Noise, block: np.ndarray, relative: Any = 1, *, origin: Triple) -> np.ndarray:
    block = noise.clean(block / relative, origin) * relative
    return np.where(np.isnan(noise.divide(block.copy(), origin)), np.float32(np.nan), block)


def _background(noise: Noise, block: np.ndarray, relative: Any = 1, *, origin: Triple) -> np.ndarray:
    return noise.background(Box.of(origin, np.add(origin, block.shape))) * relative
