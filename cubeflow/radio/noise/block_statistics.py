"""Noise statistics of one block.

Emission is positive, so the scale comes from the negative voxels alone: a plane's depth is their mean
distance below zero. Exact zeros are flagged data.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit

_CLIP = 8  # mean depths; high enough for a noisy rim, low enough to ignore absorption


@jit
def _plane_sums(
    plane: np.ndarray, limit: np.float32, step: int, depths: np.ndarray
) -> tuple[float, int, int, float]:
    """Of every `step`-th row: the summed depth of the negative pixels, their number, the good, the extreme.

    `depths` gets each column's share of the first.
    """
    zero, negatives, good, extreme = np.float32(0), np.int32(0), np.int32(0), np.int32(0)
    depths[:] = 0
    for y in range(0, len(plane), step):
        row = plane[y]
        for x in range(len(row)):
            value = row[x] if abs(row[x]) < np.float32(np.inf) else zero
            depths[x] += min(max(-value, zero), limit)
            negatives, good = np.int32(negatives + (value < 0)), np.int32(good + (value != 0))
            # Sizes are in the order of their bits, and only the maximum of integers vectorises.
            extreme = max(extreme, np.float32(abs(value)).view(np.int32))
    total = 0.0
    for depth in depths:
        total += depth
    return total, int(negatives), int(good), float(np.int32(extreme).view(np.float32))


@jit
def _rough_depth(plane: np.ndarray, depths: np.ndarray) -> float:
    """From a few rows, without the deepest column, which may hold a bad voxel."""
    step, deepest, total = 1 + len(plane) // 16, 0, 0.0
    negatives = _plane_sums(plane, np.float32(np.inf), step, depths)[1]
    for x in range(len(depths)):
        deepest = x if depths[x] > depths[deepest] else deepest
    for x in range(len(depths)):
        total += depths[x] if x != deepest else 0
    for y in range(0, len(plane), step):
        negatives -= -np.inf < plane[y, deepest] < 0
    return total / max(negatives, 1)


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
    depths = np.empty(nx, np.float32)
    last, limit, lowest = -1, np.float32(2 * _CLIP), np.float32(-np.inf)
    for z in range(nz):
        guess = _rough_depth(block[z], depths)
        deepest = np.float32(_CLIP * guess if guess else np.inf)
        depth, negatives, good, extreme = _plane_sums(block[z], deepest, np.int64(1), depths)
        level = depth / max(negatives, 1)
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
