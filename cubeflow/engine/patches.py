"""Patches of sky in which noise is sampled. One that is mostly blank moves to where there are data."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import ReadBox, Voxels

Span = tuple[int, int]  # start and stop
_LEAST_SHARE = 0.25  # of a patch's pixels, that must have data for it to stay


def sky_cells(size: int, count: int) -> list[Span]:
    """One side of the sky in equal parts."""
    return list(pairwise(at * size // count for at in range(count + 1)))


def patch_spans(size: int, count: int, side: int) -> list[Span]:
    """A patch in the middle of each of those parts."""
    starts = ((2 * at + 1) * size // (2 * count) - side // 2 for at in range(count))
    return [(start, start + side) for start in starts]


def room_for(voxels: Voxels, patch: Box, cell: Box) -> Box:
    """Where a patch may move: within its cell of the sky. In a foreign array that would load the cell."""
    return patch if voxels.is_foreign else patch.union(cell)


def read_patch(read: ReadBox, room: Box, patch: Box, has_data: Callable[..., np.ndarray]) -> np.ndarray:
    """The voxels of the patch or, if it is mostly blank, of the fullest box of its shape in `room`."""
    block = read(patch)
    if room == patch or (share := has_data(block[:: -(-len(block) // 8)]).any(0).mean()) >= _LEAST_SHARE:
        return block
    planes, best = {patch.start[0] + patch.shape[0] * third // 3 for third in (1, 2)}, patch
    for piece in room.pieces(patch.shape):
        start = np.minimum(piece.start, np.subtract(room.stop, patch.shape))
        other = Box.of(start, start + patch.shape)
        seen = [has_data(read(other.planes(z, z + 1))) for z in planes]
        if (fill := np.any(seen, axis=0).mean()) > share:
            best, share = other, fill
        if share == 1:
            break
    return block if best is patch else read(best)
