"""A cube in units of its own noise."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.radio.noise.model import Noise


def normalize(cube: Any, noise: Noise, *, tile: Any = None) -> xr.DataArray:
    """`cubeflow.normalize` for a radio cube."""
    kernel, others = _kernel(cube, noise)
    return map_overlap(kernel, cube, *others, with_origin=True, units="", tile=tile)


def normalized_voxels(cube: Any, noise: Noise) -> Voxels:
    """The source behind `normalize`."""
    return Voxels.of(as_cube(normalize(as_cube(cube), noise)).data)


def _kernel(cube: Any, noise: Noise) -> tuple[Any, list[xr.DataArray]]:
    if not isinstance(noise, Noise):
        raise CubeflowError(f"noise must come from measure_noise, and is a {type(noise).__name__}")
    if (shape := as_cube(cube).shape) != noise.shape:
        raise CubeflowError(f"the noise was measured on shape {noise.shape}, and the cube has {shape}")
    others = [] if noise.relative is None else [noise.relative]
    return partial(_normalize, replace(noise, relative=None)), others


def _normalize(noise: Noise, block: np.ndarray, *relative: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
    if relative:
        block /= relative[0]
    return noise.divide(noise.clean(block, origin), origin)
