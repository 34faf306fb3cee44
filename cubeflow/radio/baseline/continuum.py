"""Find continuum residuals."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from cubeflow.core.boxes import Box, even
from cubeflow.detection.bad_voxels import without_constant_planes
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.baseline.continuum_fit import (
    LONG_BAND,
    fit_continuum,
    knot_groups,
    shared_level,
    without_wild_planes,
)
from cubeflow.radio.noise.block_statistics import segment_levels
from cubeflow.radio.noise.model import Continuum

SEGMENT_KMS = 270  # as wide as a galaxy, so that the ripple that imitates one is seen
MOST_SEGMENTS = 96
SHORT_SEGMENTS = 10
NARROWEST_BAND_KMS = 150  # one line can fill a narrower band from end to end
WIDEST_LINE_KMS = 700
_FEWEST_VOXELS = 2000
_PATCH = 256
_SAMPLES = 12  # along the band, whose ends may be flagged
_TASK_VOXELS = 2**26


def gross_offset(voxels: Voxels, fill: float | None) -> float:
    """The level that both ends of the data share over the middle of the field, if it is plain to see."""
    whole, depth = Box.whole(voxels.shape), int(np.clip(voxels.shape[0] // 20, 1, 8))
    middle = np.array(voxels.shape) // 2
    patch = Box.of(middle - _PATCH // 2, middle + _PATCH // 2).clip(whole)
    starts = np.unique(np.linspace(0, voxels.shape[0] - depth, _SAMPLES).round())
    levels = voxels.map(
        "offset", partial(_plain_level, fill or 0), [patch.planes(z, z + depth) for z in starts]
    )
    known = [level for level in levels if np.isfinite(level)] or [0.0]
    return shared_level(known[0], known[-1])


def _plain_level(fill: float, read: ReadBox, box: Box, _: None) -> float:
    block = without_constant_planes(read(box))
    values = block[np.isfinite(block) & (block != 0) & (block != np.float32(fill))].astype(float)
    if len(values) < _FEWEST_VOXELS:
        return np.nan
    low, median = np.percentile(values[:: 1 + len(values) // 2**16], [16, 50])
    return float(median) * bool(abs(median) > 0.5 * (median - low))


def find_continuum(voxels: Voxels, channel_kms: float, beam: float, zero_level: ArrayLike) -> Continuum:
    """Sample the band in segments, over the whole field, and fit the pixels that stand out."""
    channels, rows, columns = voxels.shape
    length = max(round(SEGMENT_KMS / channel_kms), 3)
    count = min(channels // length, MOST_SEGMENTS)
    if count < LONG_BAND:
        length, count = channels // SHORT_SEGMENTS, SHORT_SEGMENTS
    if length < 2 or channels * channel_kms < NARROWEST_BAND_KMS:
        return Continuum.none()
    starts = np.linspace(0, channels - length, count).round().astype(int)
    centres = starts + (length - 1) / 2
    patches = Box.whole(voxels.shape).split((channels, even(rows, _PATCH), even(columns, _PATCH)))
    tasks = -(-channels * patches[0].shape[1] * patches[0].shape[2] // _TASK_VOXELS)
    groups = np.array_split(starts, min(tasks, count))
    boxes = [patch.planes(group[0], group[-1] + length) for patch in patches for group in groups]
    fit = partial(_fit_patch, centres, max(round(0.7 * beam), 1), channels * channel_kms > WIDEST_LINE_KMS)
    measure = partial(_segments, length, np.broadcast_to(zero_level, channels))
    found = voxels.map("continuum", measure, boxes, groups * len(patches), then=(fit, len(groups)))
    y, x, levels, inflation = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.lexsort((x, y))
    knots = np.array([centres[group].mean() for group in knot_groups(count)])
    return Continuum(y[order], x[order], levels[order], inflation[order], knots)


def _segments(
    length: int, zero_level: np.ndarray, read: ReadBox, box: Box, starts: np.ndarray
) -> tuple[Box, np.ndarray]:
    blocks = (read(box.planes(start, start + length)) for start in starts)
    levels = np.array(
        [segment_levels(without_wild_planes(without_constant_planes(block))) for block in blocks]
    )
    levels[:, 0] -= np.array([zero_level[start : start + length].mean() for start in starts])[:, None, None]
    return box, levels


def _fit_patch(
    centres: np.ndarray, reach: int, wide: bool, parts: list[tuple[Box, np.ndarray]]
) -> tuple[np.ndarray, ...]:
    y, x, levels, inflation = fit_continuum(
        np.concatenate([levels for _, levels in parts]), centres, reach, wide
    )
    _, top, left = parts[0][0].start
    return y + top, x + left, levels.astype("float32"), inflation.astype("float32")
