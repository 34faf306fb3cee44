"""How noise correlates on the sky and along the spectrum, and the variance of sums that follows."""

import numpy as np
from scipy import fft, ndimage

from cubeflow.core.numerics.filters import FWHM, boxcar, correlate, gaussian_taps
from cubeflow.core.numerics.robust import SIGMA_PER_DEPTH

NEAR_LAGS = 12
_FAR_LAGS = (14, 18, 22, 26, 30)


def convolved(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """With a kernel of odd sides. `scipy.signal` does the same, but takes 0.4 s to import."""
    shape = [fft.next_fast_len(n, real=True) for n in np.add(image.shape, kernel.shape) - 1]
    whole = fft.irfft2(fft.rfft2(image, shape) * fft.rfft2(kernel, shape), shape)
    return whole[len(kernel) // 2 :, kernel.shape[1] // 2 :][: len(image), : image.shape[1]]


def source_free(block: np.ndarray, beam: float) -> np.ndarray:
    """Where a normalised block is good and shows no emission or absorption on any of three scales."""
    free = abs(block) < 7
    block = block - np.median(block[free][::7]) if free.any() else block
    for size, width in ((0.7, 1), (1.5, 5), (3.0, 11)):
        taps = gaussian_taps(size * beam / FWHM)
        rest = np.clip(np.where(free, block, np.float32(0)), -5, 5)
        smooth = boxcar(correlate(rest, taps, taps), width, np.ones(len(block), "float32"))
        sample = smooth[:, ::2, ::2][free[:, ::2, ::2]]
        if not (sample < 0).any():
            break
        bright = abs(smooth) > -4.2 * SIGMA_PER_DEPTH * sample[sample < 0].mean()
        if bright.any():
            near = boxcar(
                correlate(bright.astype("float32"), taps, taps), width + 2, np.ones(len(block), "float32")
            )
            if (left := free & (near < 0.02)).sum() < 0.2 * free.sum():
                break
            free = left
    return free


def lag_sums(block: np.ndarray, free: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Sums of (products, pairs) of free voxels: by sky lag (2, y, x), and by spectral lag (2, lags)."""
    shape = [fft.next_fast_len(size + radius + 1, real=True) for size in block.shape[1:]]
    lags = np.arange(-radius, radius + 1)
    sky, spectral = [], []
    for values in (np.where(free, block, np.float32(0)), free.astype("float32")):
        power = (abs(fft.rfft2(values, shape)) ** 2).sum(0, dtype=float)
        sky.append(fft.irfft2(power, shape)[np.ix_(lags % shape[0], lags % shape[1])])
        flat = values.reshape(len(values), -1)
        spectral.append(
            [
                np.einsum("zp,zp->z", flat[lag:], flat[: max(len(flat) - lag, 0)]).sum(dtype=float)
                for lag in (*range(NEAR_LAGS), *_FAR_LAGS)
            ]
        )
    return np.array(sky), np.array(spectral)


def spectral_correlation(products: np.ndarray, pairs: np.ndarray, beam: float) -> np.ndarray:
    """The significant part of the correlation by lag. The last value holds for every longer lag.

    That value is not zero when a continuum, estimated from a few channels, was taken from them all.
    """
    variance, floor = products[0] / pairs[0], 0.0
    if far := pairs[NEAR_LAGS:].sum():
        floor = products[NEAR_LAGS:].sum() / far / variance
        floor *= floor > 4 * beam / np.sqrt(far)
    near = products[:NEAR_LAGS] / np.maximum(pairs[:NEAR_LAGS], 1) / variance
    significant = near - floor > np.maximum(3 * beam / np.sqrt(np.maximum(pairs[:NEAR_LAGS], 1)), 0.005)
    return np.append(near[: max(np.argmin([*significant, False]), 1)], floor)


def taper(radius: int, reach: float) -> np.ndarray:
    """A round window of side 2 radius + 1 that is flat to half of `reach` and zero beyond it."""
    distance = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) / reach
    return 0.5 + 0.5 * np.cos(np.pi * np.clip(2 * distance - 1, 0, 1))


def correlation_fwhm(sky: np.ndarray) -> float:
    """The diameter of the area in which the correlation exceeds a half."""
    fine = max(512 // len(sky), 1)
    labels, _ = ndimage.label(ndimage.zoom(sky, (fine * (len(sky) - 1) + 1) / len(sky), order=3) > 0.5)
    return float(2 * np.sqrt((labels == labels[len(labels) // 2, len(labels) // 2]).sum() / np.pi) / fine)


def binned_covariance(sky: np.ndarray, factor: int) -> np.ndarray:
    """The covariance of sums over cells of `factor` × `factor` pixels."""
    ramp = factor - abs(np.arange(1.0 - factor, factor))
    sky = ndimage.correlate(np.pad(sky, factor - 1), np.outer(ramp, ramp), mode="constant")
    first = len(sky) // 2 % factor
    return sky[first::factor, first::factor]


def centred_transform(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The Fourier transform, on a periodic grid, of a point-symmetric image with odd sides."""
    grid = np.zeros(shape)
    np.add.at(
        grid, np.ix_(*((np.arange(n) - n // 2) % m for n, m in zip(image.shape, shape, strict=True))), image
    )
    return fft.fft2(grid).real


def sky_power(sky: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The power spectrum on a grid. A measured correlation can ring below zero, and power cannot."""
    power = centred_transform(sky, shape)
    return np.maximum(power, 1e-3 * power.max())


def window_variance(
    weights: np.ndarray, spectral: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """The variance of the weighted sum of channels `start` to `stop`, for unit noise."""
    start, stop = np.clip(start, 0, len(weights)), np.clip(stop, 0, len(weights))
    sums = np.concatenate([[0], np.cumsum(weights, dtype=float)])
    total = spectral[-1] * (sums[stop] - sums[start]) ** 2
    for lag, correlation in enumerate(spectral[:-1][: len(weights)] - spectral[-1]):
        sums = np.concatenate([[0], np.cumsum(weights[lag:] * weights[: len(weights) - lag], dtype=float)])
        first = np.minimum(start, len(sums) - 1)
        total += (2 if lag else 1) * correlation * (sums[np.maximum(stop - lag, first)] - sums[first])
    return total


def sum_variance(weights: np.ndarray, spectral: np.ndarray) -> float:
    """`window_variance` of all the channels, which is quicker."""
    near, far = spectral - spectral[-1], spectral[-1]
    by_lag = np.correlate(np.concatenate([weights, np.zeros(len(near) - 1)]), weights)
    return float(far * weights.sum() ** 2 + 2 * by_lag @ near - by_lag[0] * near[0])
