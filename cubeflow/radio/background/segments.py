"""Reduce a patch of the cube to the means of segments of its band, and to the means of regions of its sky."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.detection.bad_voxels import without_constant_planes
from cubeflow.engine.graph import ReadBox
from cubeflow.io.zarr.store import REMOTE_SIDE
from cubeflow.radio.background.model import SCALE_CELLS
from cubeflow.radio.background.segment_sums import sum_segments
from cubeflow.radio.background.tuning import WILD

_PATCH = 256  # pixels, the side of a square of a patch's area
_REGIONS = 8  # along a side of the patch, at most
_SLAB_VOXELS = 2**21


class Reduced(NamedTuple):
    """Some channels of a patch."""

    box: Box
    steps: np.ndarray  # (2, y, x): the summed size of the steps between channels, and their number
    means: np.ndarray  # (segment, y, x); NaN where most of the segment is blank
    weights: np.ndarray  # (channel,), in those means
    sigma: np.ndarray  # (channel,), in proportion to the noise
    regions: np.ndarray  # (channel, region), the means; NaN where most of the region is blank

    @classmethod
    def join(cls, parts: list["Reduced"]) -> "Reduced":
        """From consecutive channels."""
        boxes, steps, means, weights, sigma, regions = zip(*parts, strict=True)
        along = [np.concatenate(each) for each in (means, weights, sigma, regions)]
        return cls(boxes[0].union(boxes[-1]), np.sum(steps, 0), *along)


def sky_patches(shape: Triple, multiple: int = 1) -> list[Box]:
    """The patches of a cube, each with all of its channels. Long rows are quicker to read from a file.

    Those of a wide field end where a server's chunks do, so that no chunk is fetched for two.
    """
    columns = even(shape[2], 2 * _PATCH, multiple)
    sides = even(shape[1], _PATCH**2 // min(columns, shape[2]), multiple), columns
    if max(shape[1:]) <= 2 * _PATCH:
        return Box.whole(shape).split((shape[0], *sides))
    spans = [pairwise(_edges(size, side)) for size, side in zip(shape[1:], sides, strict=True)]
    return [
        Box((0, top, left), (shape[0], bottom, right)) for (top, bottom), (left, right) in product(*spans)
    ]


def _edges(size: int, side: int) -> list[int]:
    inner = np.linspace(0, size / REMOTE_SIDE, -(-size // side) + 1)[1:-1].round().astype(int)
    return [0, *(REMOTE_SIDE * np.unique(inner)).tolist(), size]


def reduce_patch(fill: float | None, beam: float, read: ReadBox, box: Box, edges: np.ndarray) -> Reduced:
    """`edges` are the channels at which the box's segments start and stop."""
    count, (_, ny, nx) = len(edges) - 1, box.shape
    sides = tuple(max(-(-size // _REGIONS), round(2 * beam)) for size in (ny, nx))
    stride = int(np.clip(box.shape[0] // 128, 2, 8))
    means, steps, parts = np.empty((count, ny, nx), "float32"), np.zeros((2, ny, nx), "float32"), []
    for group in np.array_split(np.arange(count), min(-(-box.size // _SLAB_VOXELS), -(-count // 2))):
        own = edges[group[0] : group[-1] + 2]
        block = without_constant_planes(read(box.planes(own[0], own[-1])))
        if fill is not None:
            block[block == np.float32(fill)] = np.nan
        sigma = _channel_sigma(block)
        with np.errstate(all="ignore"):
            weights = np.nan_to_num(np.minimum(WILD * first_axis_median(sigma) / sigma, 1) ** 4)
        regions = sum_segments(
            block, own - own[0], weights, sides, stride, means[group[0] : group[-1] + 1], steps
        )
        parts.append((weights, sigma, regions.reshape(len(block), -1)))
    weights, sigma, regions = map(np.concatenate, zip(*parts, strict=True))
    return Reduced(box, steps, means, weights, sigma, regions)


def _channel_sigma(block: np.ndarray) -> np.ndarray:
    """The smaller spread of a channel's differences from its two neighbours; NaN if it has none."""
    sample = block[:, :: 1 + block.shape[1] // 12, :: 1 + block.shape[2] // 12].reshape(len(block), -1).T
    sample = np.where(np.isfinite(sample) & (sample != 0), sample, np.float32(np.nan))
    known, sigma = np.isfinite(sample).any(0), np.full(len(block), np.nan, "float32")
    steps = np.diff(sample[:, known])
    spread = first_axis_median(abs(steps - first_axis_median(steps)))
    sigma[known] = np.fmin(np.r_[spread, np.nan], np.r_[np.nan, spread])[: known.sum()]
    return np.where(sigma > 0, sigma, np.float32(np.nan))


def coarse_scale(sigma: np.ndarray) -> np.ndarray:
    """The median of a map of the noise in each cell of a coarse grid. Blank cells take the nearest."""
    cell = -(-np.array(sigma.shape) // SCALE_CELLS)
    padding = [(0, extra) for extra in cell * SCALE_CELLS - sigma.shape]
    cells = np.pad(sigma, padding, constant_values=np.nan).reshape(SCALE_CELLS, cell[0], SCALE_CELLS, cell[1])
    scale = first_axis_median(cells.transpose(1, 3, 0, 2).reshape(-1, SCALE_CELLS, SCALE_CELLS))
    nearest = ndimage.distance_transform_edt(np.isnan(scale), return_distances=False, return_indices=True)
    return ndimage.median_filter(scale[*nearest], 3, mode="nearest").astype("float32")
