"""Gather the masks that could be parts of one galaxy, so that one task sees them together."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, bounds, paint
from cubeflow.core.numerics.union_find import root_of
from cubeflow.radio.masking.tuning import TUNING

# In a group's cutout; a larger mask is binned. It is fixed, so that no row depends on the memory at hand.
MOST_CELLS = 2**21
_HALO = np.array([[-2], [2]])  # cells, for the smoothing


class Group(NamedTuple):
    """Masks that are deblended together."""

    runs: np.ndarray
    masks: np.ndarray  # the connected mask that each run is in
    binning: int  # the cells on each sky axis that make one of the cutout's
    box: Box  # of the cutout, in its own cells

    def painted(self) -> np.ndarray:
        """Whether each cell of the cutout is in a mask."""
        runs, mask = self.runs.copy(), np.zeros(self.box.shape, "int32")
        runs[:, [Y, LEFT]] //= self.binning
        runs[:, RIGHT] = -(-runs[:, RIGHT] // self.binning)
        paint(runs, np.ones(len(runs), "int32"), self.box.start, mask)
        return mask > 0


def group_masks(runs: np.ndarray, masks: np.ndarray, shape: tuple[int, ...], cell_kms: float) -> list[Group]:
    """Link masks that a disc's speed could part along the band, and their own size on the sky."""
    boxes = bounds(runs, masks)
    labels = _gathered(boxes, TUNING.widest_gap_kms / cell_kms)
    members = np.split(np.argsort(labels[masks], kind="stable"), np.cumsum(np.bincount(labels[masks]))[:-1])
    groups = []
    for corners, own in zip(_united(boxes, labels), members, strict=True):
        box = Box.of(*corners + _HALO).clip(Box.whole(shape))
        binning = int(np.ceil(np.sqrt(Box.of(*corners).size / MOST_CELLS)))
        groups.append(Group(runs[own], masks[own], binning, box.coarsen((1, binning, binning))))
    return groups


def _gathered(boxes: np.ndarray, planes: float) -> np.ndarray:
    """A label that linked boxes share.

    In a crowded field the links would chain all masks together. So the closest come first, and a group
    stops growing when it is as large as all that its largest member could reach.
    """
    sides = np.diff(boxes, axis=1)[:, 0]
    extent = sides[:, 1:].mean(1)
    reach = np.column_stack([np.full(len(boxes), planes), extent, extent])
    room = np.minimum((sides + 2 * reach).prod(1), MOST_CELLS).tolist()
    parents, united = np.arange(len(boxes)), [Box.of(*each) for each in boxes]
    for link in _links(boxes, reach):
        first, second = sorted(root_of(parents, each) for each in link)
        both, allowed = united[first].union(united[second]), max(room[first], room[second])
        if both.size <= allowed:
            parents[second], united[first], room[first] = first, both, allowed
    return np.unique([root_of(parents, at) for at in range(len(boxes))], return_inverse=True)[1]


def _links(boxes: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Rows of two boxes whose gap is within the `reach` of both, from the closest pair to the farthest."""
    centres, sides = boxes.mean(1), np.diff(boxes, axis=1)[:, 0]
    typical = np.median(reach, axis=0)  # makes the three axes alike for the tree
    radii = ((sides + reach) / typical).max(1) * (sides.prod(1) <= MOST_CELLS)
    near = KDTree(centres / typical).query_ball_point(centres / typical, radii, p=np.inf)
    first, second = np.repeat(np.arange(len(boxes)), list(map(len, near))), np.concatenate(near)
    gaps = abs(centres[first] - centres[second]) - (sides[first] + sides[second]) / 2
    gaps = gaps.clip(0) / np.minimum(reach[first], reach[second])
    linked = (first != second) & (gaps[:, 0] <= 1) & (np.hypot(*gaps[:, 1:].T) <= 1)
    distances = np.linalg.norm(gaps[linked], axis=1)
    return np.column_stack([first, second])[linked][np.argsort(distances, kind="stable")]


def _united(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The bounds of the boxes of each label."""
    united = boxes[np.unique(labels, return_index=True)[1]]
    np.minimum.at(united[:, 0], labels, boxes[:, 0])
    np.maximum.at(united[:, 1], labels, boxes[:, 1])
    return united
