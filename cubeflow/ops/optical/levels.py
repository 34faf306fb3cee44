"""The noise of an optical cube by plane and over the field, before its continuum is known."""

import warnings
from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.kernels.baseline import APART
from cubeflow.kernels.continuum import first_axis_median
from cubeflow.kernels.sky import sky_strength
from cubeflow.kernels.smoothing import MAD_TO_SIGMA, smooth_map, steady
from cubeflow.model.cube import variance_of
from cubeflow.model.errors import CubeflowError
from cubeflow.model.optical import OpticalNoise, Sampling
from cubeflow.tiles.boxes import Box, even
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.sources import Stack

_SAMPLES = {True: 1200, False: 9000}  # of a plane, with a variance and without
_BANDS = 4  # of whole rows
_SLAB, _PATCH = 256, 160


def measure_levels(cube: xr.DataArray, sampling: Sampling) -> OpticalNoise:
    """From the cube's variance, scaled to its data, or from differences between voxels if it has none."""
    data, variance = Voxels.of(cube.data), variance_of(cube)
    if variance is not None:
        other = Voxels.of(variance.data)
        both = data.then(Stack([data.source, other.source]), other)
        ratio, stated, count, level = _by_plane(both, True)
        if (ratio > 0).any():
            usual, typical = np.median(ratio[ratio > 0]), ndimage.median_filter(_filled(stated), 15)
            # A plane whose variance is plainly understated takes its own scale.
            scale = np.where((ratio > 1.4 * usual) & (stated < 0.7 * typical), ratio, usual)
            sigma = _filled(scale * stated)
            field, strength = _by_pixel(both, sigma / scale, True), sky_strength(sigma, _filled(level, count))
            return OpticalNoise(cube.shape, sampling, sigma, field, strength, scale)
    data = data.then(Stack([data.source]))
    sigma, _, count, level = _by_plane(data, False)
    if not (sigma > 0).any():
        raise CubeflowError("the cube shows no noise: it is blank, constant, masked or under 5 pixels wide")
    sigma = np.exp(steady(np.log(_filled(sigma)), 1.3 / np.sqrt(count + 1), 31)[0])
    field, strength = _by_pixel(data, sigma, False), sky_strength(sigma, _filled(level, count))
    return OpticalNoise(cube.shape, sampling, sigma, field, strength, None)


def _filled(values: np.ndarray, count: np.ndarray | None = None) -> np.ndarray:
    good = np.flatnonzero((values if count is None else count) > 0)
    return np.interp(np.arange(len(values)), good, values[good])


def _flagged(block: np.ndarray) -> np.ndarray:
    """Blank what is zero or infinite, in the data or in the variance."""
    bad = ~np.isfinite(block).all(0) | (block[0] == 0) | (block[1:] <= 0).any(0)
    block[:, bad] = np.nan
    return block


def _by_plane(voxels: Voxels, has_variance: bool) -> np.ndarray:
    _, rows, columns = voxels.shape
    height = max(_SAMPLES[has_variance] // (columns * _BANDS), 1)
    slabs = Box.whole(voxels.shape).split((_SLAB, rows, columns))
    for step in (max(-(-rows // _BANDS), height), height):  # all rows, if the bands miss the data
        tops = np.arange((step - height) // 2, rows, step)
        levels = np.concatenate(voxels.map("noise", partial(_plane_levels, tops, height), slabs), axis=1)
        if (levels[0] > 0).any() or step == height:
            break
        slabs = Box.whole(voxels.shape).split((max(2**22 // (rows * columns), 1), rows, columns))
    return levels


def _plane_levels(tops: np.ndarray, height: int, read: Reader, box: Box, _: None) -> np.ndarray:
    """Each plane's scatter, in σ if there is a variance; that σ's lower quartile; a count; its median."""
    strips = (Box.of((0, y, 0), (box.stop[0], y + height, box.stop[2])).clip(box) for y in tops)
    block = _flagged(np.concatenate([read(strip) for strip in strips], axis=2))
    before, middle, after = (block[..., at : at - 2 * APART or None] for at in (0, APART, 2 * APART))
    steps = abs(before[0] - 2 * middle[0] + after[0])  # free of a source's slope
    if not steps.size:
        return np.zeros((4, block.shape[1]))
    level = np.ones(len(steps))
    if len(block) == 2:
        steps /= np.sqrt((before[1] + 4 * middle[1] + after[1]) / 6)
        ordered = np.sort(block[1].reshape(len(steps), -1))
        level = np.sqrt(ordered[np.arange(len(steps)), np.isfinite(ordered).sum(1) // 4])
    steps = steps.reshape(len(steps), -1)
    scatter = first_axis_median(steps.T).astype(float) * MAD_TO_SIGMA / np.sqrt(6)
    median = first_axis_median(block[0].reshape(len(steps), -1).T)
    return np.array([scatter, level, np.isfinite(steps).sum(1), median])


def _by_pixel(voxels: Voxels, sigma: np.ndarray, has_variance: bool) -> np.ndarray:
    planes, rows, columns = voxels.shape
    length = min(2 if has_variance else 16, planes // 2)
    starts = np.linspace(0, planes - length, min(planes // length, 32)).round().astype(int)
    patches = Box.whole(voxels.shape).split((planes, even(rows, _PATCH), even(columns, _PATCH)))
    levels = np.empty((2, 2, rows, columns))
    for patch, part in zip(
        patches, voxels.map("noise", partial(_pixel_levels, starts, length, sigma), patches), strict=True
    ):
        levels[:, :, *patch.slices[1:]] = part
    squares, counts = np.nan_to_num(levels)
    if has_variance:
        with np.errstate(invalid="ignore"):
            return np.sqrt((squares * counts).sum(0) / counts.sum(0))
    return np.where(counts.any(0), np.sqrt(smooth_map(squares * counts, counts)), np.nan)


def _pixel_levels(
    starts: np.ndarray, length: int, sigma: np.ndarray, read: Reader, box: Box, _: None
) -> np.ndarray:
    """The squared relative noise of each pixel and the samples behind it, for two halves of the planes."""
    samples = []
    for start in starts:
        block = _flagged(read(Box.of((start, *box.start[1:]), (start + length, *box.stop[1:]))))
        unit = sigma[start : start + length, None, None]
        if len(block) == 2:
            samples.append(block[1] / unit**2)
            continue
        steps = (block[0, APART:] - block[0, :-APART]) / np.hypot(unit[APART:], unit[:-APART])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            steps -= np.nanmedian(steps[:, ::3, ::3], (1, 2), keepdims=True)  # sky residuals
        samples.append((MAD_TO_SIGMA * steps) ** 2)
    halves = [np.concatenate(samples[half::2], dtype="float32") for half in (0, 1)]
    return np.array(
        [[first_axis_median(half) for half in halves], [np.isfinite(half).sum(0) for half in halves]]
    )
