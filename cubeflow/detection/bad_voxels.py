"""Voxels that look like data and are not."""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.jit import jit

_SPIKE = 12  # mean depths, or about 10σ
_MOST_SPIKES = 32  # in a plane of a block
_HOT, _FEWEST_STEPS = 4, 8
_ROUNDING = 1e-4  # of the noise elsewhere


@jit
def find_spikes(block: np.ndarray, levels: np.ndarray, extremes: np.ndarray, sharpest: float) -> np.ndarray:
    """The (z, y, x) of strong voxels whose neighbours on the sky all stay below `sharpest` times them."""
    ny, nx = block.shape[1:]
    suspects = [z for z in range(len(block)) if extremes[z] > _SPIKE * levels[z] > 0]
    found, count = np.empty((_MOST_SPIKES * len(suspects), 3), np.int64), 0
    for z in suspects:
        last = count + _MOST_SPIKES
        for y in range(ny):
            for x in range(nx):
                value = block[z, y, x]
                if abs(value) > _SPIKE * levels[z] and count < last:
                    strong = good = 0
                    for j in range(max(y - 1, 0), min(y + 2, ny)):
                        for i in range(max(x - 1, 0), min(x + 2, nx)):
                            strong += block[z, j, i] / value > sharpest
                            good += not np.isnan(block[z, j, i])
                    if strong == 1 and good > 3:
                        found[count, 0], found[count, 1], found[count, 2] = z, y, x
                        count += 1
    return found[:count]


@jit
def activity(block: np.ndarray) -> np.ndarray:
    """Sums of (step, steps) between a few pairs of channels, where neither is blank or zero."""
    sums = np.zeros((2, block.shape[1], block.shape[2]), np.float32)
    for z in range(0, len(block) - 1, max(len(block) // 3, 1)):
        for y in range(block.shape[1]):
            row, after, steps, count = block[z, y], block[z + 1, y], sums[0, y], sums[1, y]
            for x in range(len(row)):
                step = abs(after[x] - row[x])
                good = (step < np.inf) & (row[x] != 0)
                steps[x] += step if good else np.float32(0)
                count[x] += np.float32(good)
    return sums


@jit
def without_constant_planes(block: np.ndarray) -> np.ndarray:
    """Blank each plane that holds one value, in place."""
    for z in range(len(block)):
        seen = np.float32(np.nan)
        for value in block[z].flat:
            if not np.isfinite(seen):
                seen = value
            elif value != seen and np.isfinite(value):
                break
        else:
            block[z] = np.nan
    return block


def still_value(block: np.ndarray) -> float:
    """The commonest value of the spectra that are constant, if it hardly occurs in others; else 0.

    Coarse integers give constant spectra by chance, of a value that is common everywhere.
    """
    first = block[0]
    still = first[(block == first).all(0) & np.isfinite(first) & (first != 0)]
    if not len(still):
        return 0.0
    values, counts = np.unique(still, return_counts=True)
    value = values[counts.argmax()]
    return float(value) * bool(counts.max() > max(0.9 * (block == value).sum((1, 2)).min(), 1))


def hot_cells(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The cells that are far noisier than those around them, in both halves of the channels.

    No smooth field could follow them, and it would spread their noise over their neighbours.
    """
    covered = (counts >= _FEWEST_STEPS).all(0)
    levels = sums / np.maximum(counts, 1)
    around = ndimage.median_filter(np.where(covered, levels.mean(0), np.inf), 7, mode="mirror")
    return covered & (levels.min(0) > _HOT * around)


def dead_border(sums: np.ndarray, beam: float) -> np.ndarray:
    """The cells of a border that holds rounding errors or a constant, from the sums of `activity`.

    Smoothing or regridding leaves these where there were zeros. The quiet centre of a mosaic is told
    from them by not reaching the edge.
    """
    covered = sums[1] > 0
    level = sums[0] / np.maximum(sums[1], 1)
    if not level.any():
        return np.zeros(level.shape, bool)
    quiet = covered & (level <= _ROUNDING * np.percentile(level[covered], 98))
    edge = ndimage.binary_dilation(~covered, border_value=1)
    if not (quiet & edge).any():
        return quiet & edge
    fading = covered & (
        level < 0.2 * ndimage.maximum_filter(ndimage.median_filter(level, 3), 2 * round(3 * beam) + 1)
    )
    dead = ndimage.binary_propagation(quiet & edge, mask=quiet)
    return ndimage.binary_dilation(dead, iterations=max(round(3 * beam), 4), mask=fading | dead)
