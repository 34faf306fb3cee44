"""Moment maps and their errors, from sums that slabs of channels add to.

Flux is summed in a wide mask, which misses none of it. Velocities are taken in a tight one, since each
voxel of noise pulls them in proportion to its distance from the line.
"""

import math

import numpy as np

# The rows of a source's sums. In the wide mask: the channels, Σ I Δv, the highest I, the column density,
# and Σ (σ Δv)². In the tight one: the channels, Σ I Δv vᵏ up to k = 2, and Σ (σ Δv)² vᵏ up to k = 4.
# Last comes the origin of v.
CHANNELS, FLUX, PEAK, COLUMN, VARIANCE, TIGHT_CHANNELS = range(6)
POWERS, VARIANCE_POWERS, ORIGIN = slice(6, 9), slice(9, 14), 14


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
