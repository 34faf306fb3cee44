"""A cube in units of its own noise."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.cube import as_cube
from cubeflow.engine.graph import Voxels
from cubeflow.engine.overlap import map_overlap
from cubeflow.radio.noise.model import Noise, require_radio


def normalize(cube: Any, noise: Noise, *, tile: Any = None) -> xr.DataArray:
    """`cubeflow.normalize` for a radio cube."""
    require_radio(cube, noise)
    kernel = partial(_normalize, replace(noise, relative=None))
    others = [] if noise.relative is None else [noise.relative]
    return map_overlap(kernel, cube, *others, with_origin=True, units="", tile=tile)


def normalized_voxels(cube: Any, noise: Noise) -> Voxels:
    """The source behind `normalize`. Its graph is never run, so one tile is quickest to build."""
    return Voxels.of(normalize(as_cube(cube), noise, tile=noise.shape).data)


def _normalize(noise: Noise, block: np.ndarray, *relative: np.ndarray, origin: tuple[int, ...]) -> np.ndarray:
    if relative:
        block /= relative[0]
    return noise.divide(noise.clean(block, origin), origin)
