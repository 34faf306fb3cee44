"""Where added sources go, and which of them share a search."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.detection.probes import values_at

Test = Callable[[np.ndarray], np.ndarray]  # says yes or no of each (z, y, x)
_FILLING = 0.2  # the share of the cube that the boxes around one search's sources may fill
_RAREST = 1000  # voxels to each free one
_MOVES = 12


def is_free(cube: xr.DataArray, taken: Test, places: np.ndarray) -> np.ndarray:
    """With the first two arguments given, a `Test`: whether a voxel has data, and is not `taken`."""
    values = values_at(cube, places)
    return np.isfinite(values) & ((values != 0) | Geometry.of(cube).quantised) & ~taken(places)


def free_places(shape: tuple[int, ...], free: Test, count: int, rng: np.random.Generator) -> np.ndarray:
    """(z, y, x) at random."""
    places, tried, batch = np.zeros((0, 3)), 0, count
    while len(places) < count:
        if tried > _RAREST * (len(places) + 5):
            raise CubeflowError("too little of the cube has data and no source for any to be added")
        drawn = rng.random((batch, 3)) * shape - 0.5
        places, tried = np.r_[places, drawn[free(drawn)]], tried + batch
        batch = min((count - len(places) + 5) * (tried + 1) // (len(places) + 1), max(count, _RAREST))
    return places[:count]


def deal(
    places: np.ndarray, extent: np.ndarray, shape: tuple[int, ...], free: Test, rng: np.random.Generator
) -> list[np.ndarray]:
    """The rows of each search: sources whose boxes, `extent` each way, neither touch nor fill the cube.

    A source that would need one more search is first moved across the sky, which changes `places`.
    """
    volumes = (np.minimum(places + extent, shape) - np.maximum(places - extent, 0)).prod(1) / np.prod(shape)
    fewest = min(int(volumes.sum() / _FILLING) + 1, len(places))
    number = _numbers(places, extent, volumes, fewest)
    for _ in range(_MOVES):
        if not len(rows := np.flatnonzero(number >= fewest)):
            break
        moved = np.c_[places[rows, 0], rng.random((len(rows), 2)) * shape[1:] - 0.5]
        places[rows] = np.where(free(moved)[:, None], moved, places[rows])
        number = _numbers(places, extent, volumes, fewest, np.where(number < fewest, number, -1))
    return [np.flatnonzero(number == each) for each in np.unique(number)]


def _numbers(
    places: np.ndarray,
    extent: np.ndarray,
    volumes: np.ndarray,
    searches: int,
    number: np.ndarray | None = None,
) -> np.ndarray:
    """Give each source without a `number` the emptiest search in which it touches no other, or a new one."""
    number, scale = np.full(len(places), -1) if number is None else number, np.median(extent, axis=0)
    tree, radii = KDTree(places / scale), (extent / scale).max(1)
    filled, largest = (
        np.bincount(number[number >= 0], volumes[number >= 0], searches).astype(float),
        radii.max(),
    )
    for at in sorted(np.flatnonzero(number < 0), key=lambda at: -radii[at]):
        near = np.array(tree.query_ball_point(places[at] / scale, radii[at] + largest, p=np.inf))
        touching = number[near[(abs(places[near] - places[at]) < extent[near] + extent[at]).all(1)]]
        open_ = np.setdiff1d(np.arange(len(filled) + 1), touching)
        usual = open_[open_ < searches]
        number[at] = usual[np.argmin(filled[usual])] if len(usual) else open_[0]
        filled = np.append(filled, 0) if number[at] == len(filled) else filled
        filled[number[at]] += volumes[at]
    return number
