"""Where added sources go, and which of them share a search."""

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy.spatial import KDTree

from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.graph import Reader, Voxels

_FILLING = 0.2  # the share of the cube that the boxes around one search's sources may fill
_TRIES = 50


def free_places(cube: xr.DataArray, detections: Table, count: int, rng: np.random.Generator) -> np.ndarray:
    """(z, y, x) at random among the voxels that have data and lie outside the box of every detection."""
    centres, halves = (np.column_stack([detections[f"{d}{axis}"] for axis in "zyx"]) for d in ("", "d"))
    places, zero_is_data = np.zeros((0, 3)), Geometry.of(cube).quantised
    for _ in range(_TRIES):
        drawn = rng.random((count, 3)) * cube.shape - 0.5
        drawn = drawn[[not (abs(place - centres) <= halves + 0.5).all(1).any() for place in drawn]]
        boxes = [Box.of(voxel, voxel + 1) for voxel in np.floor(drawn + 0.5)]
        values = np.array(Voxels.of(cube.data).map("places", _value, boxes))
        places = np.r_[places, drawn[np.isfinite(values) & ((values != 0) | zero_is_data)]]
        if len(places) >= count:
            return places[:count]
    raise CubeflowError(f"under {1 / _TRIES:.0%} of the cube has data and no source, so none can be added")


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
