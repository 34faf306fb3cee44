"""Masks by smoothing and clipping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.mask_runs import to_runs
from cubeflow.core.numerics.filters import FWHM, correlate, gaussian_taps, window_sum
from cubeflow.core.numerics.jit import jit
from cubeflow.detection.sky_filters import SIZES, smoothed_sigma
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import beam_pixels

_WIDTHS = ((1, 3, 7), (1, 3, 7), (3, 7, 15))  # in cells, at each scale on the sky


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


@dataclass(frozen=True)
class Clipper:
    """Smooths and clips the cells of one grid."""

    scales: Sequence[tuple[np.ndarray, tuple[int, ...], np.ndarray]]  # taps, widths, gains by (width, z)

    @classmethod
    def of(cls, grid: Grid, clip: float, search: dict[str, Any]) -> "Clipper":
        scales = []
        for step, widths in enumerate(_WIDTHS):
            size = TUNING.finest_scale * 2**step
            taps = gaussian_taps(size * beam_pixels(grid.beam) / FWHM)
            gains = [
                grid.gains(width, centred=True) / search_excess(search, grid, size, width) for width in widths
            ]
            level = (clip + step * TUNING.clip_step) * smoothed_sigma(grid.covariance, taps)
            scales.append((taps, widths, (np.array(gains) / level).astype("float32")))
        return cls(scales)

    @property
    def halo(self) -> Triple:
        sky = 1 + sum(len(taps) // 2 for taps, _, _ in self.scales)
        return 1 + sum(max(widths) // 2 for _, widths, _ in self.scales), sky, sky

    def runs(self, read: ReadBox, box: Box, core: Box) -> np.ndarray:
        scales = [(taps, widths, gains[:, box.slices[0]].copy()) for taps, widths, gains in self.scales]
        return to_runs(dilate(smooth_and_clip(read(box), scales))[core.within(box)], core.start)


def search_excess(search: dict[str, Any], grid: Grid, size: float, width: int) -> np.ndarray:
    """By plane, the scatter beyond the noise model that the search met with the nearest template."""
    if "noise_excess" not in search:
        return np.ones(grid.shape[0])
    channels = width * grid.factors[0]
    nearest = np.argmin(abs(np.log(np.divide(search["widths"], channels))))
    excess = search["noise_excess"][np.argmin(abs(np.log(SIZES / size))), nearest]
    first = (np.arange(grid.shape[0]) + 0.5) * grid.factors[0] - search["widths"][nearest] / 2
    return np.interp(first / search["factors"][0], np.arange(len(excess)), excess)
