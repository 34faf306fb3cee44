"""The level of the noise in each channel and over the field."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cubeflow.core.boxes import Box, even
from cubeflow.core.errors import CubeflowError
from cubeflow.core.numerics.robust import DEPTH_SCATTER, SIGMA_PER_DEPTH
from cubeflow.core.numerics.smoothing import bin_map, smooth_map, steady
from cubeflow.detection.bad_voxels import (
    activity,
    dead_border,
    find_spikes,
    hot_cells,
    without_constant_planes,
)
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.background.interference import may_be_striped
from cubeflow.radio.background.model import Continuum
from cubeflow.radio.background.segments import sky_patches
from cubeflow.radio.noise.block_statistics import block_levels
from cubeflow.radio.noise.model import Noise

_PLANES = 64  # of a block
_MOST_CELLS = 2**19  # of the field, summed over blocks; a quarter of that in one map
_MOST_SECTIONS = 8
_STEEP = 4  # a field with more contrast than this is measured again, once divided out
_MOST_PASSES = 5


class Levels(NamedTuple):
    """What `measure_levels` finds."""

    noise: Noise  # with its `channel`, `field` and `spikes`
    filled: list[Box]  # the blocks that hold the most data
    striped: dict[Box, bool]  # whether each block may hold stripes


class _Sums(NamedTuple):
    planes: np.ndarray  # as `block_levels` gives them
    cells: np.ndarray
    activity: np.ndarray
    spikes: np.ndarray
    may_be_striped: bool


def measure_levels(flat: Voxels, noise: Noise, beam: float, sharpest: float) -> Levels:
    """A voxel is a spike if its neighbours are all below `sharpest` times its value."""
    nz, ny, nx = flat.shape
    planes = even(nz, _PLANES)
    slabs = -(-nz // planes)
    cell = max(round(beam / 2), 2, math.ceil(math.sqrt(max(slabs, 4) * ny * nx / _MOST_CELLS)))
    patches = sky_patches(flat.shape, cell)
    boxes = [patch.planes(z, min(z + planes, nz)) for z in range(0, nz, planes) for patch in patches]
    section = planes * -(-slabs // min(max(slabs // 2, 1), _MOST_SECTIONS))
    field = np.ones(Box.whole(flat.shape).coarsen((section, cell, cell)).shape)
    noise = replace(noise, field=field, cell=(section, cell, cell))
    for done in range(_MOST_PASSES):
        divisor = replace(noise, continuum=Continuum.none()) if done else None
        sums = flat.map("noise", partial(_block_sums, noise, divisor, beam, sharpest), boxes)
        spikes = np.unique(np.concatenate([noise.spikes, *(each.spikes for each in sums)]), axis=0)
        noise = replace(noise, spikes=spikes)
        if not done and (dead := _dead_cells(boxes, sums, cell, beam)).any():
            noise = replace(noise, field=np.where(dead, np.nan, field))
            continue
        channel, change = _fit(boxes, sums, noise, beam)
        noise = replace(noise, field=noise.field * change)
        if change.max() < _STEEP * change.min():
            break
    share = np.array([each.planes[2].sum() / box.size for box, each in zip(boxes, sums, strict=True)])
    filled = [boxes[at] for at in np.flatnonzero(share >= share.max() / 2)]
    striped = {box: each.may_be_striped for box, each in zip(boxes, sums, strict=True)}
    return Levels(replace(noise, channel=channel), filled, striped)


def _block_sums(
    noise: Noise, divisor: Noise | None, beam: float, sharpest: float, read: ReadBox, box: Box, _: None
) -> _Sums:
    block = noise.clean(without_constant_planes(read(box)), box.start)
    planes, pixels = block_levels(block if divisor is None else divisor.divide(block, box.start))
    spikes = find_spikes(block, planes[0], planes[3], sharpest) + box.start
    cells, active = (_in_cells(each, box, noise.cell[1]) for each in (pixels, activity(block)))
    return _Sums(planes, cells, active, spikes, may_be_striped(block, planes[0], beam))


def _in_cells(maps: np.ndarray, box: Box, cell: int) -> np.ndarray:
    """The sums of a block's maps in the cells of the field, of which the first and last may be shared."""
    if any(before := [start % cell for start in box.start[1:]]):
        maps = np.pad(maps, [(0, 0)] * (maps.ndim - 2) + [(each, 0) for each in before])
    return bin_map(maps, cell)


def _dead_cells(boxes: list[Box], sums: list[_Sums], cell: int, beam: float) -> np.ndarray:
    sky = Box.whole(boxes[-1].stop).coarsen((1, cell, cell)).shape[1:]
    active, steps = np.zeros((2, *sky)), np.zeros((2, 2, *sky))
    for box, each in zip(boxes, sums, strict=True):
        where: Any = (..., *box.coarsen((1, cell, cell)).slices[1:])
        active[where] += each.activity
        steps[where] += each.cells
    return dead_border(active, beam / cell) | hot_cells(*steps)


def _by_channel(boxes: list[Box], sums: list[_Sums]) -> np.ndarray:
    """The blocks' `planes`, with axes (quantity, channel, patch)."""
    patches = sum(box.start[0] == 0 for box in boxes)
    slabs = [
        np.stack([each.planes for each in sums[at : at + patches]], -1)
        for at in range(0, len(boxes), patches)
    ]
    return np.concatenate(slabs, 1)


def _fit(boxes: list[Box], sums: list[_Sums], noise: Noise, beam: float) -> tuple[np.ndarray, np.ndarray]:
    """σ by channel, and the factor by which the field differs from the one divided out."""
    level, negatives, good, _ = _by_channel(boxes, sums)
    if not good.any():
        hint = "" if noise.relative is None else ", or the weights or gain are nowhere positive"
        raise CubeflowError(
            f"the cube holds no data to measure: every channel is blank, zero or of one value{hint}"
        )
    if negatives.sum() < 0.05 * good.sum():
        raise CubeflowError(
            "the cube has almost no negative voxels, so its noise cannot be measured: "
            "use the unmasked cube, with its continuum subtracted"
        )
    raw, channel = _channel_levels(level, negatives, good, beam)
    steps = np.zeros((len(noise.field), 2, 2, *noise.field.shape[1:]))
    for box, (planes, cells, *_) in zip(boxes, sums, strict=True):
        if planes[1].any():
            scale = np.average(planes[0] / np.nan_to_num(raw[box.slices[0]], nan=1), weights=planes[1])
            where: Any = (box.start[0] // noise.cell[0], ..., *box.coarsen(noise.cell).slices[1:])
            steps[where] += cells * np.array([scale, 1])[:, None, None, None]
    field = smooth_map(*steps.sum(0))[None]
    if len(steps) > 1:
        field = field * [smooth_map(s / field, n) for s, n in steps]
    covered = steps[:, 1].any(axis=(0, 1))
    if not covered.any():
        return channel * SIGMA_PER_DEPTH, field
    typical = np.median(field[:, covered])
    # Neighbouring channels correlate, which scales every step alike; the mean depth has no such factor.
    return channel * SIGMA_PER_DEPTH * typical / field[:, covered].mean(), field / typical


def _channel_levels(
    level: np.ndarray, negatives: np.ndarray, good: np.ndarray, beam: float
) -> tuple[np.ndarray, ...]:
    """The mean depth of each channel, as measured and steadied, from (channel, patch) tables."""
    count = negatives.sum(1)
    patch = np.ones(level.shape[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        for _ in range(3):  # patches differ in sensitivity, and in which of their channels are flagged
            raw = (negatives * level / patch).sum(1) / count
            patch = np.nan_to_num(np.nansum(negatives * level / raw[:, None], 0) / negatives.sum(0), nan=1)
    errors = DEPTH_SCATTER * np.sqrt(max(0.8 * beam**2, 1) / np.maximum(count, 1))
    steadied, trend = steady(np.log(raw), errors, 31)
    # Emission that fills a channel leaves few and shallow negatives, which is no sign of low noise.
    steadied = np.where(count < 0.4 * good.sum(1), np.maximum(steadied, trend), steadied)
    dead = (good.sum(1) == 0) | (steadied < trend - np.log(30))  # rounding errors in place of zeros
    return raw, np.where(dead, np.nan, np.exp(steadied))
