"""Where added sources go, and which of them share a search."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.graph import Reader, Voxels

_FILLING = 0.2  # the share of the cube that the boxes around one search's sources may fill
_TRIES = 50


def free_places(
    cube: xr.DataArray, taken: Callable[[np.ndarray], np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """(z, y, x) at random among the voxels that have data and are not `taken`."""
    places, zero_is_data = np.zeros((0, 3)), Geometry.of(cube).quantised
    for _ in range(_TRIES):
        drawn = rng.random((count, 3)) * cube.shape - 0.5
        values = values_at(cube, drawn)
        places = np.r_[places, drawn[np.isfinite(values) & ((values != 0) | zero_is_data) & ~taken(drawn)]]
        if len(places) >= count:
            return places[:count]
    raise CubeflowError("too little of the cube has data and no source for any to be added")


def values_at(cube: xr.DataArray, places: np.ndarray) -> np.ndarray:
    """Of the voxels that hold these (z, y, x)."""
    boxes = [Box.of(voxel, voxel + 1) for voxel in np.floor(places + 0.5)]
    return np.array(Voxels.of(cube.data).map("places", _value, boxes))


def _value(read: Reader, box: Box, _: None) -> float:
    return float(read(box).item())


def deal(places: np.ndarray, extent: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The rows of each search: sources whose boxes, `extent` each way, neither touch nor fill the cube."""
    volumes = (np.minimum(places + extent, shape) - np.maximum(places - extent, 0)).prod(1) / np.prod(shape)
    scale = np.median(extent, axis=0)
    tree, radii = KDTree(places / scale), (extent / scale).max(1)
    filled = np.zeros(min(int(volumes.sum() / _FILLING) + 1, len(places)))
    number = np.full(len(places), -1)
    for at in np.argsort(radii, kind="stable"):  # the smaller first, so that a radius covers each pair
        near = np.array(tree.query_ball_point(places[at] / scale, 2 * radii[at], p=np.inf))
        touching = number[near[(abs(places[near] - places[at]) < extent[near] + extent[at]).all(1)]]
        free = np.setdiff1d(np.arange(len(filled)), touching)
        if not len(free):
            free, filled = np.array([len(filled)]), np.append(filled, 0)
        number[at] = free[np.argmin(filled[free])]
        filled[number[at]] += volumes[at]
    return [np.flatnonzero(number == each) for each in np.unique(number)]
