"""Mark where a block, smoothed on several scales, exceeds a level."""

from collections.abc import Sequence

import numpy as np

from cubeflow.core.numerics.filters import correlate, window_sum
from cubeflow.core.numerics.jit import jit


@jit
def _mark(smooth: np.ndarray, width: int, gains: np.ndarray, mask: np.ndarray) -> None:
    total = np.empty(smooth[0].size, np.float32)
    for z in range(len(smooth)):
        window_sum(smooth, z - width // 2, width, total)
        plane, gain = mask[z].reshape(-1), gains[z]
        for i in range(len(total)):
            plane[i] |= total[i] * gain > 1


def smooth_and_clip(
    block: np.ndarray, scales: Sequence[tuple[np.ndarray, Sequence[int], np.ndarray]]
) -> np.ndarray:
    """Where any scale of (sky taps, widths, gains) exceeds 1. The block is overwritten.

    Each scale sees only what the finer ones left, so a bright source is not smeared into its neighbours.
    """
    mask, smooth = np.zeros(block.shape, bool), np.empty_like(block)
    for taps, widths, gains in scales:
        np.copyto(block, 0, where=mask)
        correlate(block, taps, taps, out=smooth)
        for width, gain in zip(widths, gains, strict=True):
            _mark(smooth, width, gain, mask)
    return mask


def dilate(mask: np.ndarray) -> np.ndarray:
    """Add the six neighbours of every voxel."""
    grown = mask.copy()
    for axis in range(3):
        source, target = mask.swapaxes(0, axis), grown.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return grown
