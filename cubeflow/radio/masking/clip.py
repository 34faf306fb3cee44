"""Masks by smoothing and clipping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.mask_runs import to_runs
from cubeflow.core.numerics.filters import FWHM, gaussian_taps
from cubeflow.detection.sky_filters import SIZES, smoothed_sigma
from cubeflow.detection.smooth_and_clip import dilate, smooth_and_clip
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import beam_pixels

_WIDTHS = ((1, 3, 7), (1, 3, 7), (3, 7, 15))  # in cells, at each scale on the sky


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
