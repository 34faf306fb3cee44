"""Noise statistics of one block.

Emission is positive, so the scale comes from the negative voxels alone: a plane's depth is their mean
distance below zero. Exact zeros are flagged data.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit

_CLIP = 8  # mean depths; high enough for a noisy rim, low enough to ignore absorption


@jit
def _column_sums(plane: np.ndarray, limit: np.float32, step: int) -> np.ndarray:
    """For each column: the summed depth of the negative pixels, their number, the good ones, the extreme."""
    zero, one = np.float32(0), np.float32(1)
    sums = np.zeros((4, plane.shape[1]), np.float32)
    depth, negative, good, extreme = sums[0], sums[1], sums[2], sums[3]
    for y in range(0, len(plane), step):
        row = plane[y]
        for x in range(len(row)):
            value = row[x] if abs(row[x]) < np.inf else zero
            depth[x] += min(max(-value, zero), limit)
            negative[x] += one if value < 0 else zero
            good[x] += one if value != 0 else zero
            extreme[x] = max(extreme[x], abs(value))
    return sums


@jit
def _plane_level(plane: np.ndarray) -> tuple[float, float, float, float]:
    rough, deepest = _column_sums(plane, np.float32(np.inf), 1 + len(plane) // 16), 0
    for x in range(plane.shape[1]):
        deepest = x if rough[0, x] > rough[0, deepest] else deepest
    rough[0, deepest] = rough[1, deepest] = 0  # left out, since it may hold a bad voxel
    guess = _total(rough[0]) / max(_total(rough[1]), 1.0)
    sums, extreme = _column_sums(plane, np.float32(_CLIP * guess if guess else np.inf), np.int64(1)), 0.0
    for value in sums[3]:
        extreme = max(extreme, float(value))
    negatives = _total(sums[1])
    return _total(sums[0]) / max(negatives, 1.0), negatives, _total(sums[2]), extreme


@jit
def _total(values: np.ndarray) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@jit
def block_levels(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per plane, (mean depth, negatives, good pixels, extreme); per pixel, sums of (relative step, steps).

    A step is the difference between neighbouring channels, in units of their mean depth, where their
    sum is negative. In Gaussian noise the two are independent, so neither emission nor continuum
    biases it. The pixel sums, of shape (2, 2, y, x), keep the two halves of the channels apart.
    """
    nz, ny, nx = block.shape
    zero, one = np.float32(0), np.float32(1)
    planes, pixels = np.zeros((4, nz)), np.zeros((2, 2, ny, nx), np.float32)
    last, limit, lowest = -1, np.float32(2 * _CLIP), np.float32(-np.inf)
    for z in range(nz):
        level, negatives, good, extreme = _plane_level(block[z])
        planes[0, z], planes[1, z], planes[2, z], planes[3, z] = level, negatives, good, extreme
        if not negatives:
            continue
        gain, last_gain, half = np.float32(1 / level), np.float32(1 / planes[0, last]), 2 * z // nz
        for y in range(ny if last >= 0 else 0):
            row, before, steps, count = block[z, y], block[last, y], pixels[0, half, y], pixels[1, half, y]
            for x in range(nx):
                a, b = row[x] * gain, before[x] * last_gain
                step, used = min(abs(a - b), limit), (a + b < zero) & (a + b > lowest) & (a * b != zero)
                steps[x] += step if used else zero
                count[x] += one if used else zero
        last = z
    return planes, pixels


@jit
def scale_block(block: np.ndarray, channel_gains: np.ndarray, pixel_gains: np.ndarray) -> None:
    """Multiply by both gains in place; zeros and infinities become NaN."""
    for z in range(block.shape[0]):
        gain = channel_gains[z]
        for y in range(block.shape[1]):
            row, gains = block[z, y], pixel_gains[y]
            for x in range(len(row)):
                good = (row[x] != 0) & (abs(row[x]) < np.inf)
                row[x] = row[x] * gain * gains[x] if good else np.float32(np.nan)
