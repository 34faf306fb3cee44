"""The value that stands for a blank in a cube whose header does not say so."""

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.detection.bad_voxels import still_value
from cubeflow.engine.graph import ReadBox, Voxels

_STILL = 4  # channels


def fill_value(voxels: Voxels) -> float | None:
    """The number that stays at the same pixels for several channels, as noise never does."""
    whole = Box.whole(voxels.shape)
    firsts = np.unique(np.arange(1, 4) * max(whole.shape[0] - _STILL, 0) // 4)
    slabs = [whole.planes(z, z + _STILL).clip(whole) for z in firsts]
    boxes = [box for slab in slabs for box in slab.pieces((_STILL, 1024, 1024))]
    return (
        max(voxels.map("fill", _fill, boxes if whole.shape[0] >= _STILL else []), key=abs, default=0) or None
    )


def _fill(read: ReadBox, box: Box, _: None) -> float:
    return still_value(read(box))
