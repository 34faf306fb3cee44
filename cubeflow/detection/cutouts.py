"""Follow emission outward from its peaks.

Whether a cell is above the clip depends only on the data around it. So the clip is evaluated in
cutouts, which grow until they hold their source, and their runs are joined.
"""

from typing import Protocol

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.mask_runs import bounds, join_runs
from cubeflow.engine.graph import ReadBox, Voxels


class Clips(Protocol):
    """What tells emission from noise."""

    @property
    def halo(self) -> Triple:
        """How far around a cell it looks."""

    def runs(self, read: ReadBox, box: Box, core: Box) -> np.ndarray:
        """The runs of `core` that are above the clip. `box` adds the halo."""


def _connected(anchors: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs that are connected to any anchor, their labels, and each anchor's label."""
    runs, labels, given = join_runs(np.concatenate([anchors, runs]))
    of_anchor = given[: len(anchors)]
    return *holding(of_anchor, runs, labels), np.unique(of_anchor, return_inverse=True)[1]


def holding(wanted: np.ndarray, runs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs with any of these labels, numbered again from 0."""
    kept = np.isin(labels, wanted)
    return runs[kept], np.unique(labels[kept], return_inverse=True)[1]


def grow_cutouts(
    cells: Voxels, clipper: Clips, anchors: np.ndarray, runs: np.ndarray, margin: np.ndarray, tile: Triple
) -> tuple[np.ndarray, np.ndarray]:
    """The runs above the clip, in cutouts that hold all connected to the anchors; and each one's label.

    `anchors` and `runs` are runs to start from. The `margin` of a first cutout changes only the time taken.
    """
    whole = Box.whole(cells.shape)
    seen = np.zeros((len(anchors), 2, 3), int)  # the last cutout made for each peak's source
    emission: list[np.ndarray] = []
    while True:
        runs, labels, of_peak = _connected(anchors, runs)
        boxes = bounds(runs, labels)
        around = np.clip(boxes + np.array([[-1], [1]]), 0, cells.shape)[of_peak]
        inside = ((around[:, 0] >= seen[:, 0]) & (around[:, 1] <= seen[:, 1])).all(1)
        unfinished = np.setdiff1d(of_peak, of_peak[inside])
        if not len(unfinished):
            return np.concatenate(emission), of_peak
        pad = np.maximum(margin, np.diff(boxes, axis=1) // 3 * seen.any())
        cutouts = np.clip(boxes + pad * [[-1], [1]], 0, cells.shape)
        seen = np.where(np.isin(of_peak, unfinished)[:, None, None], cutouts[of_peak], seen)
        cores = [part for source in unfinished for part in Box.of(*cutouts[source]).pieces(tile)]
        reads = [core.grow(clipper.halo).clip(whole) for core in cores]
        emission += (found := cells.map("mask", clipper.runs, reads, cores))
        runs = np.concatenate([runs, *found])
