"""Gather the masks that could be parts of one galaxy, so that one task sees them together."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, bounds, paint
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
    labels = _neighbours(boxes, TUNING.widest_gap_kms / cell_kms)
    crowded = np.diff(_united(boxes, labels), axis=1).prod((1, 2))[labels] > MOST_CELLS
    labels = np.unique(np.where(crowded, -1 - np.arange(len(boxes)), labels), return_inverse=True)[1]
    members = np.split(np.argsort(labels[masks], kind="stable"), np.cumsum(np.bincount(labels[masks]))[:-1])
    groups = []
    for corners, own in zip(_united(boxes, labels), members, strict=True):
        box = Box.of(*corners + _HALO).clip(Box.whole(shape))
        binning = int(np.ceil(np.sqrt(Box.of(*corners).size / MOST_CELLS)))
        groups.append(Group(runs[own], masks[own], binning, box.coarsen((1, binning, binning))))
    return groups


def _neighbours(boxes: np.ndarray, planes: float) -> np.ndarray:
    """A label that linked boxes share. One that is too large for a group is linked to none."""
    centres, sides = boxes.mean(1), np.diff(boxes, axis=1)[:, 0]
    extent, small = sides[:, 1:].mean(1), sides.prod(1) <= MOST_CELLS
    typical = np.array([planes, *[np.median(extent)] * 2])  # makes the three axes alike for the tree
    reach = ((sides + np.column_stack([np.full(len(boxes), planes), extent, extent])) / typical).max(1)
    near = KDTree(centres / typical).query_ball_point(centres / typical, reach * small, p=np.inf)
    first, second = np.repeat(np.arange(len(boxes)), list(map(len, near))), np.concatenate(near)
    gaps = abs(centres[first] - centres[second]) - (sides[first] + sides[second]) / 2
    on_sky = np.hypot(*gaps[:, 1:].clip(0).T) <= np.minimum(extent[first], extent[second])
    linked = on_sky & (gaps[:, 0] <= planes) & small[first] & small[second]
    links = coo_array((linked[linked], (first[linked], second[linked])), (len(boxes),) * 2)
    return connected_components(links, directed=False)[1]


def _united(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The bounds of the boxes of each label."""
    united = boxes[np.unique(labels, return_index=True)[1]]
    np.minimum.at(united[:, 0], labels, boxes[:, 0])
    np.maximum.at(united[:, 1], labels, boxes[:, 1])
    return united
