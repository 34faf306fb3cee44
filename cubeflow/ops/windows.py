"""Evaluate a function on many small windows of a cube."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cubeflow.ops.domains import plan_cores
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Reader, Voxels


def map_windows(
    voxels: Voxels,
    label: str,
    function: Callable[[np.ndarray, np.ndarray], Any],
    centres: np.ndarray,
    reach: Triple,
    fill: float,
    tile: Any = None,
) -> np.ndarray:
    """`function(window, centre)` for rows of (z, y, x).

    A window reaches `reach` to each side, and holds `fill` beyond the cube. The windows of a tile
    share one read, so thousands of them cost one pass at most.
    """
    if not len(centres):
        return np.zeros(0)
    step, whole = np.array(plan_cores(voxels, reach, tile)[0].shape), Box.whole(voxels.shape)
    tiles = np.ravel_multi_index(tuple((centres // step).T), voxels.shape)
    order = np.argsort(tiles, kind="stable")
    groups = np.split(centres[order], np.flatnonzero(np.diff(tiles[order])) + 1)
    boxes = [Box.of(group.min(0), group.max(0) + 1).grow(reach).clip(whole) for group in groups]
    results = voxels.map(label, partial(_windows, function, reach, fill), boxes, groups)
    return np.concatenate(results)[np.argsort(order)]


def _windows(
    function: Callable[..., Any], reach: Triple, fill: float, read: Reader, box: Box, centres: np.ndarray
) -> np.ndarray:
    block, results = read(box), []
    for centre in centres:
        wanted = Box.of(centre - reach, centre + reach + 1)
        window, held = np.full(wanted.shape, fill, "float32"), wanted.clip(box)
        window[held.within(wanted)] = block[held.within(box)]
        results.append(function(window, centre))
    return np.array(results)
