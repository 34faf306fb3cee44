"""The islands of voxels above a threshold, each with its most significant voxel."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.sparse import coo_array, csgraph

from cubeflow.kernels.islands import cell_shape, label_islands, summarize
from cubeflow.model.cube import as_cube
from cubeflow.model.errors import CubeflowError
from cubeflow.ops.domains import plan_cores
from cubeflow.ops.wavelet import check_count
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Reader, Voxels

_COLUMNS = (*"zyx", *(f"{axis}_{end}" for end in ("min", "max") for axis in "zyx"), "n_voxels")


def find_islands(
    cube: Any,
    threshold: float,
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
    threshold : float
        Voxels must exceed it.
    distance : float or (z, y, x)
        Islands with voxels this close, in pixels and channels, merge. Three values give an ellipsoid.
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
        greatest voxel; `n_voxels`; and its extent, from `x_min` to `z_max`.

    Examples
    --------
    >>> import cubeflow, numpy
    >>> cube = numpy.zeros((40, 20, 20))
    >>> cube[5, 3, 3], cube[5, 9, 11], cube[30, 3, 3] = 2, 3, 4
    >>> [(int(row["z"]), int(row["n_voxels"])) for row in cubeflow.find_islands(cube, 1)]
    [(30, 1), (5, 2)]
    """
    if not isinstance(threshold, Real) or np.isnan(float(threshold)):
        raise CubeflowError(f"threshold must be a number, not {threshold!r}")
    check_count(border, "border", 0, 10**4)
    voxels, reach = Voxels.of(as_cube(cube).data), _reach(distance)
    halo = tuple(np.maximum(reach.astype(int), [0, border, border]).tolist())
    cores = plan_cores(voxels, halo, tile, domains)
    boxes = [core.grow(halo).clip(Box.whole(voxels.shape)) for core in cores]
    search = partial(_tile_islands, float(threshold), reach, voxels.shape)
    peaks, rows, links = zip(*voxels.map("islands", search, boxes, cores), strict=True)
    first = np.cumsum([0, *map(len, peaks)])
    shared = np.concatenate([each + np.array([at, 0]) for each, at in zip(links, first, strict=False)])
    _, peak, merged = summarize(_join(first[-1], shared), np.concatenate(peaks), np.concatenate(rows))
    table = Table(list(merged.T), names=_COLUMNS, meta={"threshold": float(threshold)})
    table["peak"] = peak
    table = table["x", "y", "z", "peak", "n_voxels", *_COLUMNS[3:9]]
    return table[np.lexsort((*merged.T[2::-1], -peak))]


def _reach(distance: Any) -> np.ndarray:
    try:
        reach = np.broadcast_to(np.asarray(distance, float), 3)
    except (TypeError, ValueError):
        reach = np.full(3, np.nan)
    if not ((reach >= 0) & (reach < np.inf)).all():
        raise CubeflowError(f"distance must be one or three numbers of at least 0, not {distance!r}")
    return reach


def _tile_islands(
    threshold: float, reach: Any, shape: Triple, read: Reader, box: Box, core: Box
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The peaks and rows of a core's islands, and rows of (island, cell) for the cells near its faces."""
    block = read(box)
    above = np.flatnonzero(block > threshold)
    values, places = block.ravel()[above], np.column_stack(np.unravel_index(above, block.shape)) + box.start
    del block
    labels = label_islands(places, reach)

    def inside(part: Box) -> Any:
        return ((places >= part.start) & (places < part.stop)).all(1)

    own = inside(core)
    rows = np.column_stack([*[places[own]] * 3, np.ones(own.sum(), int)])
    islands, peaks, rows = summarize(labels[own], values[own], rows)
    shared = ~inside(core.grow(-reach.astype(int))) & np.isin(labels, islands)
    cells = np.ravel_multi_index(tuple((places[shared] // cell_shape(reach)).T), shape)
    cells, first = np.unique(cells, return_index=True)
    return peaks, rows, np.column_stack([np.searchsorted(islands, labels[shared][first]), cells])


def _join(count: int, links: np.ndarray) -> np.ndarray:
    """One label for the islands that share a cell."""
    islands, cells = links[np.argsort(links[:, 1])].T
    same = np.flatnonzero(cells[1:] == cells[:-1])
    graph = coo_array((np.ones(len(same), bool), (islands[same], islands[same + 1])), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]
