"""The tight mask of the moment maps, and position-velocity slices."""

import numpy as np

from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.filters import FWHM, gaussian_taps
from cubeflow.detection.sky_filters import smoothed_sigma
from cubeflow.detection.smooth_and_clip import smooth_and_clip
from cubeflow.radio.noise.model import Noise

# Tuned on simulated discs, for a small error in moment 1 and little bias in moment 2.
_TIGHT_SNR = 4
_TIGHT_SMOOTHING = 1 / 4  # of the wide mask's mean depth in channels
_MOST_CHANNELS = 9  # of that smoothing, which bounds the memory of a slab's halo


def tight_widths(depth: float) -> tuple[int, int]:
    """The channels over which `tight_mask` smooths, in a wide mask of this mean depth. Both are odd."""
    width = min(2 * round((_TIGHT_SMOOTHING * depth - 1) / 2) + 1, _MOST_CHANNELS)
    return width, 3 * width


def tight_mask(snr: np.ndarray, noise: Noise, widths: tuple[int, int]) -> np.ndarray:
    """Where a block in σ is significant, once smoothed by the beam and by either width.

    The second finds the broad, low lines at a disc's centre, in what the first has left.
    """
    taps, scales = gaussian_taps(noise.beam_pixels / FWHM), []
    for width in widths:
        variance = window_variance(np.ones(width), noise.spectral_correlation, np.array(0), np.array(width))
        level = _TIGHT_SNR * smoothed_sigma(noise.sky_correlation, taps) * np.sqrt(variance)
        scales.append((taps, [width], np.full((1, len(snr)), 1 / level, "float32")))
    return smooth_and_clip(snr, scales)


def sample_track(block: np.ndarray, track: np.ndarray) -> np.ndarray:
    """The bilinear (z, point) samples of each plane at rows of (y, x); NaN beyond the block."""
    last = np.array(block.shape[1:]) - 1
    inside, track = ((track > -1e-6) & (track < last + 1e-6)).all(1), np.clip(track, 0, last)
    (y0, x0), (y1, x1), (dy, dx) = np.floor(track).astype(int).T, np.ceil(track).astype(int).T, (track % 1).T
    below, above = (block[:, y, x0] * (1 - dx) + block[:, y, x1] * dx for y in (y0, y1))
    return np.where(inside, below * (1 - dy) + above * dy, np.nan).astype("float32")


def shrink(array: np.ndarray, factors: tuple[int, ...]) -> np.ndarray:
    """The mean of the finite values in each cell; NaN in a cell without any."""
    good = np.isfinite(array)
    total, count = np.where(good, array, 0.0), good.astype("float32")
    for axis, factor in enumerate(factors):
        if factor > 1:
            starts = np.arange(0, array.shape[axis], factor)
            total, count = np.add.reduceat(total, starts, axis), np.add.reduceat(count, starts, axis)
    return total / np.where(count > 0, count, np.nan)
