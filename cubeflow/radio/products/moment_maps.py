"""Moment maps and position-velocity slices.

Flux is summed in a wide mask, which misses none of it. Velocities are taken in a tight one, since each
voxel of noise pulls them in proportion to its distance from the line.
"""

import math

import numpy as np

from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.filters import FWHM, gaussian_taps
from cubeflow.detection.sky_filters import smoothed_sigma
from cubeflow.detection.smooth_and_clip import smooth_and_clip
from cubeflow.radio.noise.model import Noise

# The rows of a source's sums. In the wide mask: the channels, Σ I Δv, the highest I, the column density,
# and Σ (σ Δv)². In the tight one: the channels, Σ I Δv vᵏ up to k = 2, and Σ (σ Δv)² vᵏ up to k = 4.
# Last comes the origin of v.
CHANNELS, FLUX, PEAK, COLUMN, VARIANCE, TIGHT_CHANNELS = range(6)
POWERS, VARIANCE_POWERS, ORIGIN = slice(6, 9), slice(9, 14), 14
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


def empty_sums(shape: tuple[int, ...], origin: float = 0) -> np.ndarray:
    """The sums of no voxel, for maps of this shape."""
    sums = np.zeros((ORIGIN + 1, *shape))
    sums[PEAK], sums[ORIGIN] = -np.inf, origin
    return sums


def add_voxels(
    sums: np.ndarray,
    values: np.ndarray,
    sigma: np.ndarray,
    wide: np.ndarray,
    tight: np.ndarray,
    channels: np.ndarray,
) -> None:
    """Add a slab to sums with one origin. `channels` holds rows of v, Δv, and column density per I."""
    (v, step, column), variance = channels, np.square(sigma, dtype=float)
    powers = (v - sums[ORIGIN].flat[0]) ** np.arange(5)[:, None]
    sums[CHANNELS] += wide.sum(0)
    sums[[FLUX, COLUMN]] += np.tensordot([step, column], values * wide, 1)
    sums[PEAK] = np.maximum(sums[PEAK], values.max(0, where=wide, initial=-np.inf))
    sums[VARIANCE] += np.tensordot(step**2, variance * wide, 1)
    sums[TIGHT_CHANNELS] += tight.sum(0)
    sums[POWERS] += np.tensordot(step * powers[:3], values * tight, 1)
    sums[VARIANCE_POWERS] += np.tensordot(step**2 * powers, variance * tight, 1)


def add_sums(total: np.ndarray, sums: np.ndarray) -> None:
    """Add those of another source to `total`, in place. A pixel keeps the origin that it had."""
    origin = np.where(total[CHANNELS] == 0, sums[ORIGIN], total[ORIGIN])
    peak = np.maximum(total[PEAK], sums[PEAK])
    total[: POWERS.start] += sums[: POWERS.start]
    for rows in (POWERS, VARIANCE_POWERS):
        total[rows] += _about(sums[rows], origin - sums[ORIGIN])
    total[ORIGIN], total[PEAK] = origin, peak


def _about(powers: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """From Σ w vᵏ to Σ w (v - centre)ᵏ."""
    return np.array(
        [
            sum(math.comb(k, n) * powers[n] * (-centre) ** (k - n) for n in range(k + 1))
            for k in range(len(powers))
        ]
    )


def moment_maps(sums: np.ndarray) -> dict[str, np.ndarray]:
    """The maps that follow from a source's sums. They are NaN outside their masks.

    Moments 1 and 2 are NaN where the tight mask's sum is within its error of zero, and moment 2 also where
    noise makes the variance of v negative.
    """
    outside, (total, first, second) = np.where(sums[CHANNELS] > 0, 0, np.nan), sums[POWERS]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, error = first / total, np.sqrt(sums[VARIANCE]) + outside
        variance = np.where(sums[TIGHT_CHANNELS] == 1, 0, second / total - mean**2)
        mean[total <= np.sqrt(sums[VARIANCE_POWERS][0])] = np.nan
        dispersion, noise = np.sqrt(variance) + 0 * mean, _about(sums[VARIANCE_POWERS], mean)
        # To first order, noise n in a channel adds n Δv (v - mean) / total to the mean, and
        # n Δv ((v - mean)² - variance) / total to the variance. One channel shows neither.
        total = np.where(sums[TIGHT_CHANNELS] > 1, total, np.nan)
        variance_error = np.sqrt(abs(noise[4] - 2 * variance * noise[2] + variance**2 * noise[0])) / total
        return {
            "moment0": sums[FLUX] + outside,
            "moment0_err": error,
            "moment1": mean + sums[ORIGIN],
            "moment1_err": np.sqrt(noise[2]) / total,
            "moment2": dispersion,
            "moment2_err": np.sqrt(variance + variance_error) - dispersion,
            "peak": sums[PEAK] + outside,
            "snr": sums[FLUX] / error,
            "column_density": sums[COLUMN] + outside,
        }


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
