"""The noise pattern that a weights or gain cube implies."""

import os
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.io.fits import read_image
from cubeflow.io.open import open_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.tiles.overlap import map_overlap


def companion(cube: xr.DataArray, source: Any, name: str) -> xr.DataArray:
    """A second cube on the same grid, from a cube or from one plane that serves every channel."""
    is_path = isinstance(source, str | os.PathLike)
    plane = read_image(source) if is_path else np.asarray(source) if np.ndim(source) == 2 else None
    if plane is None:
        data = open_cube(source).data
    elif plane.shape == cube.shape[1:]:
        data = open_cube(np.broadcast_to(plane, cube.shape)).data
    else:
        data = plane
    if data.shape != cube.shape:
        label = f"{name} {source}" if is_path else name
        raise CubeflowError(f"{label} has shape {data.shape}, and the cube {cube.shape}")
    return cube.copy(deep=False, data=data)


def relative_noise(cube: xr.DataArray, weights: Any, gain: Any) -> xr.DataArray | None:
    """weights^-1/2 or 1 / gain, lazily; NaN where that is not positive."""
    if weights is not None and gain is not None:
        raise CubeflowError("give either weights or gain, not both")
    if weights is not None:
        return map_overlap(_inverse_power, companion(cube, weights, "weights"), power=0.5, units="")
    if gain is not None:
        return map_overlap(_inverse_power, companion(cube, gain, "gain"), power=1.0, units="")
    return None


def correct_primary_beam(cube: xr.DataArray, response: Any) -> xr.DataArray:
    """Divide by the primary beam, lazily."""
    inverse = map_overlap(_inverse_power, companion(cube, response, "primary_beam"), power=1.0)
    return map_overlap(np.multiply, cube, inverse)


def _inverse_power(block: np.ndarray, power: float) -> np.ndarray:
    block[~((block > 1e-30) & (block < np.inf))] = np.nan
    return block**-power
