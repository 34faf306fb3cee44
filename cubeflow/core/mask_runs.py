"""Masks kept as runs: rows of (z, y, first x, last x + 1)."""

import itertools
from collections.abc import Sequence

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.union_find import root_of

Z, Y, LEFT, RIGHT = range(4)  # the columns of a run, whose RIGHT is one past its last voxel
_MOST_RUNS = 2**13  # to widen at once, since each needs 2 kB of scratch memory


def to_runs(mask: np.ndarray, origin: Sequence[int]) -> np.ndarray:
    """The runs of a block that starts at `origin`."""
    padded = np.zeros((*mask.shape[:2], mask.shape[2] + 2), bool)
    padded[..., 1:-1] = mask
    changes = padded[..., 1:] != padded[..., :-1]
    z, y, x = np.unravel_index(np.flatnonzero(changes), changes.shape)
    return (np.column_stack([z[::2], y[::2], x[::2], x[1::2]]) + np.r_[origin, origin[2]]).astype("int32")


@jit
def paint(runs: np.ndarray, values: np.ndarray, origin: tuple[int, int, int], out: np.ndarray) -> None:
    """Set the voxels of each run that fall in `out`, a block at `origin`."""
    for at in range(len(runs)):
        z, y = runs[at, Z] - origin[0], runs[at, Y] - origin[1]
        if 0 <= z < out.shape[0] and 0 <= y < out.shape[1]:
            out[z, y, max(runs[at, LEFT] - origin[2], 0) : max(runs[at, RIGHT] - origin[2], 0)] = values[at]


@jit
def _merge_and_label(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    merged, into, count = np.empty_like(runs), np.empty(len(runs), np.int64), 0
    for at in range(len(runs)):
        run, last = runs[at], merged[max(count - 1, 0)]
        if count and run[Z] == last[Z] and run[Y] == last[Y] and run[LEFT] <= last[RIGHT]:
            last[RIGHT] = max(last[RIGHT], run[RIGHT])
        else:
            for column in range(4):
                merged[count, column] = run[column]
            count += 1
        into[at] = count - 1
    parents = np.arange(count)
    for dz, dy in ((0, 1), (1, 0)):
        first = 0
        for at in range(count):
            z, y = merged[at, Z] + dz, merged[at, Y] + dy
            start, stop = (z, y, merged[at, LEFT]), (z, y, merged[at, RIGHT])
            while first < count and (merged[first, Z], merged[first, Y], merged[first, RIGHT]) <= start:
                first += 1
            other = first
            while other < count and (merged[other, Z], merged[other, Y], merged[other, LEFT]) < stop:
                a, b = root_of(parents, at), root_of(parents, other)
                parents[max(a, b)] = min(a, b)
                other += 1
    for at in range(count):
        parents[at] = root_of(parents, at)
    return merged[:count], parents, into


def join_runs(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unite runs from any blocks, and label the parts that share a face.

    Gives the sorted runs of the union, their labels from 0, and the label of each run given.
    """
    order = np.lexsort(runs.T[2::-1])
    merged, roots, into = _merge_and_label(runs[order])
    labels = np.unique(roots, return_inverse=True)[1]
    given = np.empty(len(runs), int)
    given[order] = labels[into]
    return merged, labels, given


def bounds(runs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The (start, stop) of each label, shape (label, 2, 3). Every label from 0 up must occur."""
    order = np.argsort(labels, kind="stable")
    first, runs = np.flatnonzero(np.diff(labels[order], prepend=-1)), runs[order]
    start, last = np.minimum.reduceat(runs[:, :3], first), np.maximum.reduceat(runs[:, [Z, Y, RIGHT]], first)
    return np.stack([start, last + np.array([1, 1, 0])], axis=1)


@jit
def _claim(first: np.ndarray, last: np.ndarray, labels: np.ndarray, owners: np.ndarray) -> None:
    for at in range(len(labels) - 1, -1, -1):
        owners[first[at] : last[at]] = labels[at]


def make_disjoint(
    runs: np.ndarray, labels: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Clip labelled runs to `shape`, and give each voxel to the first run that covers it."""
    inside = ((runs[:, :2] >= 0) & (runs[:, :2] < shape[:2])).all(1)
    runs, labels, pitch = runs[inside], labels[inside], shape[2] + 1
    row = runs[:, [Z]].astype("int64") * shape[1] + runs[:, [Y]]
    edges, places = np.unique(row * pitch + np.clip(runs[:, LEFT:], 0, shape[2]), return_inverse=True)
    owners = np.full(len(edges), -1)
    _claim(*places.reshape(-1, 2).T.copy(), labels.astype("int64"), owners)
    changes = np.diff(owners, prepend=-1) != 0
    edges, owners = edges[changes], owners[changes]
    owned = np.flatnonzero(owners >= 0)
    row, left = np.divmod(edges[owned], pitch)
    runs = np.column_stack([*np.divmod(row, shape[1]), left, left + edges[owned + 1] - edges[owned]])
    return runs.astype("int32"), owners[owned]


def add_margins(
    runs: np.ndarray, labels: np.ndarray, planes: int, radius: float, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Surround each mask with `radius` pixels and `planes` planes; a contested voxel goes to the lower label.

    The new labels are 2 × label within the masks, and one more in their margins. `runs` are sorted.
    """
    edges, parts = np.unique([0, *runs[_MOST_RUNS::_MOST_RUNS, Z], shape[0]]), []
    for start, stop in itertools.pairwise(edges):
        near = slice(*np.searchsorted(runs[:, Z], [start - planes, stop + planes]))
        wider, claims = _widen(runs[near], labels[near], planes, radius, shape)
        inside = (wider[:, Z] >= start) & (wider[:, Z] < stop)
        parts.append((wider[inside], claims[inside]))
    return np.concatenate([runs for runs, _ in parts]), np.concatenate([labels for _, labels in parts])


def _widen(
    runs: np.ndarray, labels: np.ndarray, planes: int, radius: float, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    reach = range(-int(radius), int(radius) + 1)
    on_sky = [(0, y, -(x := int(np.sqrt(radius**2 - y**2))), x) for y in reach]
    labels = 2 * labels
    for offsets in (on_sky, [(z, 0, 0, 0) for z in range(-planes, planes + 1)]):
        order = np.argsort(labels, kind="stable")
        wider = (runs[order, None] + np.array(offsets, "int32")).reshape(-1, 4)
        claims = np.concatenate([labels, np.repeat(labels[order] | 1, len(offsets))])
        runs, labels = make_disjoint(np.concatenate([runs, wider]), claims, shape)
    return runs, labels
