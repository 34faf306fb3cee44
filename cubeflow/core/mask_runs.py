"""Masks kept as runs: rows of (z, y, first x, last x + 1)."""

import itertools
from collections.abc import Sequence

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.union_find import root_of

Z, Y, LEFT, RIGHT = range(4)  # the columns of a run, whose RIGHT is one past its last voxel
_MOST_RUNS = 2**13  # to widen at once, since each needs 1 kB of scratch memory


def to_runs(mask: np.ndarray, origin: Sequence[int]) -> np.ndarray:
    """The runs of a block that starts at `origin`."""
    padded = np.zeros((*mask.shape[:2], mask.shape[2] + 2), bool)
    padded[..., 1:-1] = mask
    changes = padded[..., 1:] != padded[..., :-1]
    z, y, x = np.unravel_index(np.flatnonzero(changes), changes.shape)
    return (np.column_stack([z[::2], y[::2], x[::2], x[1::2]]) + np.array([*origin, origin[2]])).astype(
        "int32"
    )


@jit
def paint(runs: np.ndarray, values: np.ndarray, origin: tuple[int, int, int], out: np.ndarray) -> None:
    """Set the voxels of each run that fall in `out`, a block at `origin`."""
    for at in range(len(runs)):
        z, y = runs[at, Z] - origin[0], runs[at, Y] - origin[1]
        if 0 <= z < out.shape[0] and 0 <= y < out.shape[1]:
            out[z, y, max(runs[at, LEFT] - origin[2], 0) : max(runs[at, RIGHT] - origin[2], 0)] = values[at]


@jit
def cut_runs(
    runs: np.ndarray, labels: np.ndarray, origin: tuple[int, int, int], binning: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut runs wherever the label changes, in a block at `origin` whose sky axes are binned.

    Gives the new runs, their labels, and the row of `runs` that each came from.
    """
    parts, count = np.empty(((runs[:, RIGHT] - runs[:, LEFT]).sum(), 6), np.int32), 0
    for at in range(len(runs)):
        z, y, left, right = runs[at]
        for x in range(left, right):
            label = labels[z - origin[0], y // binning - origin[1], x // binning - origin[2]]
            if x == left or label != parts[count - 1, 4]:
                for column, value in enumerate((z, y, np.int32(x), right, np.int32(label), np.int32(at))):
                    parts[count, column] = value
                count += 1
            parts[count - 1, RIGHT] = x + 1
    return parts[:count, :4].copy(), parts[:count, 4].copy(), parts[:count, 5].copy()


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


def labels_at(runs: np.ndarray, labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The label of disjoint runs at each (z, y, x); -1 where there is none."""
    shape = np.maximum(runs[:, [Z, Y, RIGHT]].max(0), places.max(0)) + 1
    starts, wanted = (np.ravel_multi_index(tuple(each[:, :3].T), shape) for each in (runs, places))
    order = np.argsort(starts)
    run = order[np.searchsorted(starts[order], wanted, "right") - 1]
    along = wanted - starts[run]
    return np.where((along >= 0) & (along < runs[run, RIGHT] - runs[run, LEFT]), labels[run], -1)


def bounds(runs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The (start, stop) of each label, shape (label, 2, 3). Every label from 0 up must occur."""
    start, last = np.empty((2, 3, labels.max(initial=-1) + 1), runs.dtype)
    start[:], last[:] = np.iinfo(runs.dtype).max, np.iinfo(runs.dtype).min
    for axis, far in enumerate((Z, Y, RIGHT)):
        np.minimum.at(start[axis], labels, runs[:, axis])
        np.maximum.at(last[axis], labels, runs[:, far])
    return np.stack([start.T, last.T + np.array([1, 1, 0])], axis=1)


def make_disjoint(
    runs: np.ndarray, labels: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Clip labelled runs to `shape`, and give each voxel to the first run that covers it. Sorts them."""
    z, y = runs[:, Z], runs[:, Y]
    inside = np.flatnonzero((z >= 0) & (z < shape[0]) & (y >= 0) & (y < shape[1]))
    order = inside[np.argsort(z[inside].astype("int64") * shape[1] + y[inside], kind="stable")]
    claimed = np.empty((2 * len(order), 5), "int32")  # a run adds two edges at most
    owners = np.full(shape[2] + 1, -1, "int32")
    count = _claim_rows(runs.astype("int32", copy=False), labels.astype("int32"), order, owners, claimed)
    return claimed[:count, :4].copy(), claimed[:count, 4].astype(int)


@jit
def _claim_rows(
    runs: np.ndarray, labels: np.ndarray, order: np.ndarray, owners: np.ndarray, claimed: np.ndarray
) -> int:
    """Paint each row's runs on the line `owners`, and read it off into `claimed`. Gives their number."""
    count, low, high = 0, len(owners), 0
    for n in range(len(order)):
        at, following = order[n], order[min(n + 1, len(order) - 1)]
        left, right = max(runs[at, LEFT], 0), min(runs[at, RIGHT], len(owners) - 1)
        low, high = min(low, left), max(high, right)
        for x in range(left, right):
            owners[x] = labels[at] if owners[x] < 0 else owners[x]
        if at != following and runs[at, Z] == runs[following, Z] and runs[at, Y] == runs[following, Y]:
            continue
        for x in range(low, high):
            if owners[x] >= 0 and owners[x + 1] != owners[x]:
                first = x
                while first > 0 and owners[first - 1] == owners[x]:
                    first -= 1
                new = claimed[count]
                new[Z], new[Y], new[LEFT], new[RIGHT], new[4] = (
                    runs[at, Z],
                    runs[at, Y],
                    first,
                    x + 1,
                    owners[x],
                )
                count += 1
        owners[low:high], low, high = -1, len(owners), 0
    return count


def add_margins(
    runs: np.ndarray, labels: np.ndarray, planes: int, radii: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Surround each mask with its own of `radii` pixels, and with `planes` planes.

    A contested voxel goes to the narrower margin, and then to the lower label.
    The new labels are 2 × label within the masks, and one more in their margins. `runs` are sorted.
    """
    edges, parts = np.unique([0, *runs[_MOST_RUNS::_MOST_RUNS, Z], shape[0]]), []
    for start, stop in itertools.pairwise(edges):
        near = slice(*np.searchsorted(runs[:, Z], [start - planes, stop + planes]))
        wider, claims = _widen(runs[near], labels[near], planes, radii, shape)
        inside = (wider[:, Z] >= start) & (wider[:, Z] < stop)
        parts.append((wider[inside], claims[inside]))
    return np.concatenate([runs for runs, _ in parts]), np.concatenate([labels for _, labels in parts])


def _widen(
    runs: np.ndarray, labels: np.ndarray, planes: int, radii: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    labels = 2 * labels
    on_sky = [(radii[labels // 2] == radius, _disc(radius)) for radius in np.unique(radii[labels // 2])]
    runs, labels = _claim_around(runs, labels, on_sky, shape)
    along = [(z, 0, 0, 0) for z in range(-planes, planes + 1)]
    return _claim_around(runs, labels, [(np.ones(len(runs), bool), along)], shape)


def _disc(radius: float) -> list[tuple[int, ...]]:
    """The offsets that widen a run by a disc."""
    return [(0, y, -(x := int(np.sqrt(radius**2 - y**2))), x) for y in range(-int(radius), int(radius) + 1)]


def _claim_around(
    runs: np.ndarray, labels: np.ndarray, widenings: Sequence[tuple[np.ndarray, list]], shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Add copies of the chosen runs at each offset, with odd labels, where no run is yet."""
    wider, claims, order = [runs], [labels], np.argsort(labels, kind="stable")
    for chosen, offsets in widenings:
        rows = order[chosen[order]]
        wider.append((runs[rows, None] + np.array(offsets, "int32")).reshape(-1, 4))
        claims.append(np.repeat(labels[rows] | 1, len(offsets)))
    return make_disjoint(np.concatenate(wider), np.concatenate(claims), shape)
