"""The noise pattern that a weights or gain cube implies."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.cube import DIMS, HEADER, cards_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import parse_header
from cubeflow.core.header.interpret import interpret
from cubeflow.engine.overlap import map_overlap
from cubeflow.io.cube import open_cube
from cubeflow.io.fits.reader import read_image


def companion(cube: xr.DataArray, source: Any, name: str) -> xr.DataArray:
    """A second cube on the same grid, from a cube or from one plane that serves every channel.

    A file or a cube covers the original field, and is cut as the cube was. A bare array goes voxel by voxel.
    """
    is_path = isinstance(source, str | os.PathLike)
    label = f"{name} {source}" if is_path else name
    image = read_image(source) if is_path else None
    plane = image[0] if image else np.asarray(source) if np.ndim(source) == 2 else None
    if plane is None:
        other = open_cube(source)
    else:
        other = open_cube(np.broadcast_to(plane, (len(cube), *plane.shape))).assign_coords(z=cube.z.values)
    if is_path or (plane is None and HEADER in getattr(source, "coords", ())):
        places = {dim: other.get_index(dim).get_indexer(cube[dim].values) for dim in DIMS}
        if all((index >= 0).all() for index in places.values()) and _same_field(cube, other, is_path):
            other = other.isel(
                {
                    dim: _as_slice(at)
                    for dim, at in places.items()
                    if not np.array_equal(at, np.arange(other.sizes[dim]))
                }
            )
    if other.shape != cube.shape:
        raise CubeflowError(
            f"{label} has shape {other.shape if plane is None else plane.shape}, and the cube {cube.shape}"
        )
    return cube.copy(deep=False, data=other.data)


def _as_slice(indices: np.ndarray) -> slice:
    """A cube's coordinates are evenly spaced, and tasks can read a slice for themselves."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    return slice(indices[0], None if indices[-1] + step < 0 else indices[-1] + step, step)


def _same_field(cube: xr.DataArray, other: xr.DataArray, is_path: bool) -> bool:
    """Whether a file has the shape that the cube had before any slicing."""
    header, axes = parse_header(cards_of(cube)), interpret(cards_of(cube)).axes
    return not is_path or all(
        header.get(f"NAXIS{n}", size) == size for n, size in zip(axes[1:], other.shape[1:], strict=True)
    )


def relative_noise(cube: xr.DataArray, weights: Any, gain: Any) -> xr.DataArray | None:
    """weights^-1/2 or 1 / gain, lazily; NaN where that is not positive."""
    if weights is not None and gain is not None:
        raise CubeflowError("give either weights or gain, not both")
    if weights is not None:
        return map_overlap(_inverse_power, companion(cube, weights, "weights"), power=0.5, units="")
    if gain is not None:
        return map_overlap(_inverse_power, companion(cube, gain, "gain"), power=1.0, units="")
    return None


def noise_pattern(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `weights` and `gain` that describe the noise once the cube is divided by any `primary_beam`.

    That division makes the primary beam a gain, unless weights already give the pattern.
    """
    weights, gain, response = (options.get(name) for name in ("weights", "gain", "primary_beam"))
    if (sigma := options.get("noise_cube")) is not None:
        if weights is not None:
            raise CubeflowError("give either weights or noise_cube, not both")
        weights = map_overlap(_inverse_power, open_cube(sigma), power=2.0)
    return {"weights": weights, "gain": response if response is not None and weights is None else gain}


def correct_primary_beam(cube: xr.DataArray, response: Any) -> xr.DataArray:
    """Divide by the primary beam, lazily."""
    inverse = map_overlap(_inverse_power, companion(cube, response, "primary_beam"), power=1.0)
    return map_overlap(np.multiply, cube, inverse)


def _inverse_power(block: np.ndarray, power: float) -> np.ndarray:
    block[~((block > 1e-30) & (block < np.inf))] = np.nan
    return block**-power
