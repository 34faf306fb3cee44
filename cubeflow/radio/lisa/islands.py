"""The islands of voxels above a threshold, each with its most significant voxel."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.sparse import coo_array, csgraph

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.checks import check_count
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.partition import plan_cores
from cubeflow.radio.lisa.island_labels import cell_shape, label_islands, summarize

# From a block and its origin, a plane for each of its planes. It leaves the block alone.
View = Callable[[np.ndarray, Triple], Iterable[np.ndarray]]
_Parts = tuple[np.ndarray, np.ndarray, np.ndarray]
_COLUMNS = (*"zyx", *(f"{axis}_{end}" for end in ("min", "max") for axis in "zyx"), "n_voxels")


def find_islands(
    cube: Any,
    threshold: Any,
    *,
    distance: Any = 10,
    domains: int | None = None,
    border: int = 0,
    tile: Any = None,
) -> Table:
    """Group the voxels above a threshold into islands, however many tiles they span. This reads the cube.

    Parameters
    ----------
    cube : cube
        Any cube in which larger means more significant, such as `joint_likelihood` gives.
    threshold : float or several
        Voxels must exceed it. With several, an island that falls apart at a higher one also gives the
        peaks of its other parts, so that a chain of noise cannot hide one source behind another.
    distance : float or (z, y, x)
        Islands with voxels this close, in pixels and channels, merge. Three values give an ellipsoid,
        and rows of three give one for each threshold, in rising order.
    domains : int, optional
        Cut the sky into this many parts. By default tiles are sized from the memory available.
    border : int
        The least overlap of the parts on the sky, in pixels. It widens to `distance`, and the halos
        of lazy operations are added to it, so the result depends on neither argument.
    tile : (z, y, x), optional
        The most that one task works on.

    Returns
    -------
    astropy.table.Table
        One row for each island, strongest first: `x y z` and `peak`, the index and the value of its
        greatest voxel; `threshold`; `n_voxels`; and its extent, from `x_min` to `z_max`.

    Examples
    --------
    >>> import cubeflow, numpy
    >>> cube = numpy.zeros((40, 20, 20))
    >>> cube[5, 3, 3], cube[5, 9, 11], cube[30, 3, 3] = 2, 3, 4
    >>> [(int(row["z"]), int(row["n_voxels"])) for row in cubeflow.find_islands(cube, 1)]
    [(30, 1), (5, 2)]
    """
    options = {"distance": distance, "domains": domains, "border": border, "tile": tile}
    return islands_of_views(cube, [_as_is], 0, threshold, **options)[0]


def _as_is(block: np.ndarray, origin: Triple) -> np.ndarray:
    return block


def islands_of_views(
    cube: Any, views: Sequence[View], depth: int, threshold: Any, *, distance: Any, border: int, **cuts: Any
) -> list[Table]:
    """`find_islands` for each view of a cube, from one reading. A view looks `depth` channels each way."""
    levels, reach = np.unique(_numbers(threshold)), _numbers(distance)
    if not len(levels) or np.isnan(levels).any():
        raise CubeflowError(f"threshold must be one or more numbers, not {threshold!r}")
    if len(reach) not in (1, 3, 3 * len(levels)) or not ((reach >= 0) & (reach < np.inf)).all():
        raise CubeflowError(f"distance must be one or three numbers of at least 0, not {distance!r}")
    check_count(border, "border", 0, 10**4)
    voxels, reach = Voxels.of(as_cube(cube).data), np.resize(reach, (len(levels), 3))
    halo = (np.maximum(reach.max(0).astype(int), [0, border, border]) + np.array([depth, 0, 0])).tolist()
    cores = plan_cores(voxels, halo, **cuts)
    boxes = [core.grow(halo).clip(Box.whole(voxels.shape)) for core in cores]
    search = partial(_tile_islands, views, levels, reach, voxels.shape)
    return [_table(levels, tiles) for tiles in zip(*voxels.map("islands", search, boxes, cores), strict=True)]


def _table(levels: np.ndarray, tiles: Sequence[list[_Parts]]) -> Table:
    peaks, rows = zip(*map(_merge, zip(*tiles, strict=True)), strict=True)
    table = Table(list(np.concatenate(rows).T), names=_COLUMNS)
    table["peak"], table["threshold"] = np.concatenate(peaks), np.repeat(levels, list(map(len, peaks)))
    table = table[np.unique(np.concatenate(rows)[:, :3], axis=0, return_index=True)[1]]
    return table["x", "y", "z", "peak", "threshold", "n_voxels", *_COLUMNS[3:9]][
        np.argsort(-table["peak"], kind="stable")
    ]


def _numbers(value: Any) -> np.ndarray:
    try:
        return np.asarray(value, float).ravel()
    except (TypeError, ValueError):
        return np.zeros(0)


def _tile_islands(
    views: Sequence[View], levels: Any, reach: Any, shape: Triple, read: ReadBox, box: Box, core: Box
) -> list[list[_Parts]]:
    block, found = read(box), []
    seen = box.clip(core.grow((int(reach[:, 0].max()), *shape[1:])))
    for view in views:
        planes = itertools.islice(view(block, box.start), *seen.within(box)[0].indices(len(block)))
        values, places = _above(planes, levels[0], seen)
        found.append(
            [
                _parts(values[values > level], places[values > level], each, shape, core)
                for level, each in zip(levels, reach, strict=True)
            ]
        )
    return found


def _above(planes: Iterable[np.ndarray], level: float, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The values that exceed a level in the planes of a box, and their places."""
    values, indices = [], []
    for z, plane in enumerate(planes):
        above = np.flatnonzero(plane > level)
        values.append(plane.take(above))
        indices.append(above + z * plane.size)
    places = np.column_stack(np.unravel_index(np.concatenate(indices), box.shape)) + box.start
    return np.concatenate(values), places


def _parts(values: np.ndarray, places: np.ndarray, reach: Any, shape: Triple, core: Box) -> _Parts:
    """The peaks and rows of a core's islands, and rows of (island, cell) for the cells near its faces."""

    def inside(part: Box) -> Any:
        return ((places >= part.start) & (places < part.stop)).all(1)

    labels, own = label_islands(places, reach), inside(core)
    rows = np.column_stack([*[places[own]] * 3, np.ones(own.sum(), int)])
    islands, peaks, rows = summarize(labels[own], values[own], rows)
    shared = ~inside(core.grow(-reach.astype(int))) & np.isin(labels, islands)
    cells = np.ravel_multi_index(tuple((places[shared] // cell_shape(reach)).T), shape)
    cells, first = np.unique(cells, return_index=True)
    return peaks, rows, np.column_stack([np.searchsorted(islands, labels[shared][first]), cells])


def _merge(tiles: tuple[_Parts, ...]) -> tuple[np.ndarray, ...]:
    """The peaks and rows of whole islands, from the parts that share a cell."""
    peaks, rows, links = zip(*tiles, strict=True)
    first = np.cumsum([0, *map(len, peaks)])
    shared = np.concatenate([each + np.array([at, 0]) for each, at in zip(links, first, strict=False)])
    parts, cells = shared[np.argsort(shared[:, 1])].T
    same = np.flatnonzero(cells[1:] == cells[:-1])
    graph = coo_array((np.ones(len(same), bool), (parts[same], parts[same + 1])), shape=(first[-1],) * 2)
    labels = csgraph.connected_components(graph, directed=False)[1]
    return summarize(labels, np.concatenate(peaks), np.concatenate(rows))[1:]
