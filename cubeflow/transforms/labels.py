"""Masks as a cube."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import VARIANCE, as_cube, like
from cubeflow.core.mask_runs import Z, paint
from cubeflow.core.masks import Masks
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.engine.tiling import plan_tile


def label_cube(cube: Any, masks: Masks, ids: Any = None) -> xr.DataArray:
    """A lazy cube that holds 1 in the first source's mask, 2 in the second's, and 0 outside them all.

    Parameters
    ----------
    cube : cube
    masks : Masks
    ids : sequence of int, optional
        Show only the masks with these labels.

    Returns
    -------
    xarray.DataArray
        Lazy, of int32, on the grid of `cube`.
    """
    original, cube = cube, as_cube(cube)
    order = np.arange(len(masks.runs)) if ids is None else np.flatnonzero(np.isin(masks.source + 1, ids))
    order = order[np.argsort(masks.runs[order, Z], kind="stable")]
    reader = _Labels(cube.shape, masks.runs[order], (masks.source[order] + 1).astype("int32"))
    data = Voxels(reader).lazy("labels", plan_tile(cube.shape, bytes_per_voxel=48))
    labels = like(original, cube.copy(deep=False, data=data).assign_attrs(units=""))
    return labels.drop_vars(VARIANCE, errors="ignore")


@dataclass(eq=False)
class _Labels(BlockReader):
    shape: Triple
    runs: np.ndarray  # sorted by z
    labels: np.ndarray
    dtype: np.dtype = np.dtype("int32")  # noqa: RUF009

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = np.zeros(box.shape, self.dtype)
        near = slice(*np.searchsorted(self.runs[:, Z], [box.start[0], box.stop[0]]))
        paint(self.runs[near], self.labels[near], box.start, block)
        return block
