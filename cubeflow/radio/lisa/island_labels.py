"""Group voxels into islands: the sets that steps of at most a given reach connect.

Voxels are sorted into cells of a global grid, so small that the voxels of one cell always link.
Two blocks that hold voxels of the same cell therefore hold the same island.
"""

from collections.abc import Sequence

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.union_find import root_of


def cell_shape(reach: Sequence[float]) -> np.ndarray:
    """The cell whose diagonal is within the ellipsoid of semi-axes `reach`."""
    return (np.asarray(reach) / np.sqrt(3)).astype(int) + 1


@jit
def _linked(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> bool:
    for i in range(len(first)):
        for j in range(len(second)):
            total = 0.0
            for axis in range(3):
                total += weights[axis] * (first[i, axis] - second[j, axis]) ** 2
            if total <= 1 + 1e-9:
                return True
    return False


@jit
def _link_cells(
    places: np.ndarray, edges: np.ndarray, keys: np.ndarray, rows: np.ndarray, span: int, weights: np.ndarray
) -> np.ndarray:
    """The root of each cell. Its neighbours lie within `span` of its key plus one of `rows`."""
    parents = np.arange(len(keys))
    for row in rows:
        first = 0
        for at in range(len(keys)):
            while first < len(keys) and keys[first] < keys[at] + row - span:
                first += 1
            other = max(first, at + 1)
            while other < len(keys) and keys[other] <= keys[at] + row + span:
                a, b = root_of(parents, at), root_of(parents, other)
                if a != b and _linked(
                    places[edges[at] : edges[at + 1]], places[edges[other] : edges[other + 1]], weights
                ):
                    parents[max(a, b)] = min(a, b)
                other += 1
    for at in range(len(keys)):
        parents[at] = root_of(parents, at)
    return parents


def label_islands(places: np.ndarray, reach: Sequence[float]) -> np.ndarray:
    """A label for each row of (z, y, x), shared by the rows that lie within `reach` of each other."""
    if not len(places):
        return np.zeros(0, int)
    cell = cell_shape(reach)
    spans, cells = np.ceil(np.floor(reach) / cell).astype(int), places // cell
    cells -= cells.min(0)
    _, ny, nx = cells.max(0) + 1 + spans  # the spare cells keep one row's neighbours out of the next
    keys = cells @ [ny * nx, nx, 1]
    order = np.argsort(keys)
    keys, starts, of_place = np.unique(keys[order], return_index=True, return_inverse=True)
    rows = np.add.outer(np.arange(spans[0] + 1) * ny, np.arange(-spans[1], spans[1] + 1)).ravel() * nx
    weights = np.maximum(reach, 0.5) ** -2.0
    roots = _link_cells(
        places[order], np.append(starts, len(order)), keys, rows[rows >= 0], spans[2], weights
    )
    labels = np.empty(len(order), int)
    labels[order] = roots[of_place]
    return labels


def summarize(labels: np.ndarray, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Reduce rows of (place, first corner, last corner, count) to one for each label.

    Gives the labels, their greatest values and their rows. A tie goes to the first place.
    """
    order = np.lexsort((*rows.T[2::-1], -values, labels))
    first, rows = np.flatnonzero(np.diff(labels[order], prepend=-1)), rows[order]
    merged = rows[first]
    for columns, reduction in ((slice(3, 6), np.minimum), (slice(6, 9), np.maximum), (slice(9, 10), np.add)):
        merged[:, columns] = reduction.reduceat(rows[:, columns], first)
    return labels[order[first]], values[order[first]], merged
