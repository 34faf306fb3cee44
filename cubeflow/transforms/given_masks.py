"""Masks that another program, or an earlier run, made."""

import logging
import os
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_links import link_runs
from cubeflow.core.mask_runs import bounds, make_disjoint
from cubeflow.core.masks import Masks
from cubeflow.core.sky_columns import pixels_to_sky, sky_to_pixels
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.tiling import plan_tile
from cubeflow.io.cube import open_cube
from cubeflow.io.tables.positions import to_channels

log = logging.getLogger("cubeflow")
_LINK_DISTANCE = 3  # voxels; a finder's linker joins pieces that do not touch
_GRID_TOLERANCE = 0.2  # of a voxel
_MOST_SOURCES = 1_000_000


def read_masks(cube: Any, mask: Any, *, split: bool = True, cards: Any = None) -> Masks:
    """The sources in a mask, for `measure_sources`. This reads the mask, a tile at a time.

    Parameters
    ----------
    cube : cube
    mask : path, cube or array
        Each positive integer marks a source. A mask with coordinates may cover more or less than the cube,
        on the same grid; one without goes voxel by voxel.
    split : bool
        In a mask of 0 and 1, take pieces more than 3 voxels apart as separate sources.
    cards : dict, optional
        As for `open_cube`.

    Returns
    -------
    Masks
        `peaks["id"]` is each source's label.
    """
    try:
        return _read(Geometry.of(as_cube(cube)), open_cube(mask, cards=cards), split)
    except CubeflowError as error:
        raise error.about(mask if isinstance(mask, str | os.PathLike) else "mask") from None


def _read(geometry: Geometry, mask: xr.DataArray, split: bool) -> Masks:
    (z, y, x), direction = placement(geometry, Geometry.of(mask))
    tiles = Box.whole(mask.shape).split(plan_tile(mask.shape, bytes_per_voxel=48))
    runs, labels = map(np.concatenate, zip(*Voxels.of(mask.data).map("mask", _runs, tiles), strict=True))
    if split and len(runs) and labels.max() == 1:
        runs, labels = link_runs(runs, _LINK_DISTANCE)
        labels += 1
    given = len(np.unique(labels))
    if given > _MOST_SOURCES:
        raise CubeflowError(f"it holds {given:,} sources, and the most is {_MOST_SOURCES:,}")
    runs, labels = make_disjoint(runs * [direction, 1, 1, 1] + [z, y, x, x], labels, geometry.shape)
    ids, source = np.unique(labels, return_inverse=True)
    if given and not len(ids):
        raise CubeflowError("none of its sources lies within the cube")
    if given > len(ids):
        log.warning("%d of the mask's %d sources lie outside the cube", given - len(ids), given)
    order = np.argsort(source, kind="stable")
    centres = bounds(runs, source).mean(1) - 0.5 if len(runs) else np.zeros((0, 3))
    peaks = Table([ids, *centres.T], names=["id", *"zyx"])
    return Masks(peaks, runs[order], source[order], np.zeros(len(runs), bool), np.zeros(0, int))


def _runs(read: ReadBox, box: Box, _: None) -> tuple[np.ndarray, np.ndarray]:
    block = read(box)
    marked = np.flatnonzero(block > 0)
    labels = block.ravel()[marked]
    if len(wrong := labels[(labels != np.rint(labels)) | (labels > 2**24)]):  # float32 holds no larger label
        raise CubeflowError(f"a mask holds whole numbers up to {2**24:,}, and this has {wrong[0]:g}")
    begins = marked % box.shape[2] == 0
    begins |= (np.diff(marked, prepend=-2) != 1) | (np.diff(labels, prepend=np.float32(0)) != 0)
    first = np.flatnonzero(begins)
    starts = np.column_stack(np.unravel_index(marked[first], box.shape)) + box.start
    runs = np.column_stack([starts, starts[:, 2] + np.diff(first, append=len(marked))])
    return runs.astype("int32"), labels[first].astype(int)


def placement(cube: Geometry, mask: Geometry, tolerance: float = _GRID_TOLERANCE) -> tuple[np.ndarray, int]:
    """The cube's (z, y, x) of the mask's first voxel, and whether their channels run the same way."""
    # The two ends and the middle of each axis, and one more corner of the sky, which shows a rotation.
    z, y, x = np.outer(np.maximum(np.subtract(mask.shape, 1), 1), [0, 1, 0.5]).tolist()
    z, y, x = np.array(z), np.array([*y, y[0]]), np.array([*x, x[1]])
    places, aligned = [z, y, x], np.zeros(3, bool)  # whether coordinates gave the places, by axis
    if cube.wcs.has_celestial and mask.wcs.has_celestial:
        places[2], places[1] = sky_to_pixels(cube, pixels_to_sky(mask, x, y))
        aligned[1:] = True
    if cube.spectral_type and mask.spectral_type:
        axis = "spectral" if cube.spectral_type == mask.spectral_type else "frequency"
        axis = axis if np.isfinite(getattr(mask, axis)(0) + getattr(cube, axis)(0)) else "frequency_ratio"
        places[0], aligned[0] = to_channels(getattr(cube, axis), getattr(mask, axis)(z), cube.shape[0]), True
    if (np.not_equal(cube.shape, mask.shape) & ~aligned).any():
        raise CubeflowError(
            f"it has shape {mask.shape}, the cube {cube.shape}, and no coordinates align them"
        )
    direction = 1 if places[0][1] > places[0][0] else -1
    offsets = [place - own for place, own in zip(places, (direction * z, y, x), strict=True)]
    corner = np.round([offset[0] for offset in offsets])
    for axis, offset, start in zip("zyx", offsets, corner, strict=True):
        if not (worst := abs(offset - start).max()) < tolerance:
            raise CubeflowError(
                f"its grid is up to {worst:.2g} voxels off the cube's along {axis}: regrid it"
            )
    return corner.astype(int), direction
