"""Evaluate a function at many places in a cube."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.partition import plan_cores


def map_places(
    voxels: Voxels,
    label: str,
    function: Callable[[np.ndarray, Box, np.ndarray], np.ndarray],
    places: np.ndarray,
    reach: Sequence[int],
    tile: Any = None,
) -> np.ndarray:
    """A result for each row of `places`, which starts with (z, y, x), from `function(block, box, rows)`.

    The block holds the cube out to `reach` from each of the rows, whose indices are relative to it.
    The places of a tile share one read, so any number of them cost one pass at most.
    """
    if not len(places):
        return np.zeros(0)
    step, whole = np.array(plan_cores(voxels, reach, tile)[0].shape), Box.whole(voxels.shape)
    tiles = np.ravel_multi_index(tuple((places[:, :3] // step).T), voxels.shape)
    order = np.argsort(tiles, kind="stable")
    groups = np.split(places[order], np.flatnonzero(np.diff(tiles[order])) + 1)
    boxes = [Box.of(rows.min(0)[:3], rows.max(0)[:3] + 1).grow(reach).clip(whole) for rows in groups]
    return np.concatenate(voxels.map(label, partial(_apply, function), boxes, groups))[np.argsort(order)]


def _apply(function: Callable[..., np.ndarray], read: ReadBox, box: Box, rows: np.ndarray) -> np.ndarray:
    return function(read(box), box, np.column_stack([rows[:, :3] - box.start, rows[:, 3:]]))
