"""Sums over a mask, and the line widths and shapes that follow from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from cubeflow.core.numerics.correlation import sky_power


class Sums(NamedTuple):
    """What measurement needs of a source's bounding box. Slabs of channels combine with `join`."""

    spectrum: np.ndarray  # (z,)
    variance: np.ndarray  # (z,), of the spectrum
    centres: np.ndarray  # (z, 2): Σ value × (y, x)
    peaks: np.ndarray  # (z,): the highest value
    image: np.ndarray  # (y, x)
    image_variance: np.ndarray  # (y, x), as if channels were independent
    blanks: int  # masked voxels without data
    voxels: int

    @classmethod
    def of(cls, values: np.ndarray, sigma: np.ndarray, mask: np.ndarray, sky: np.ndarray) -> "Sums":
        """`values` and `sigma` are in flux units, and `sky` is the noise's correlation by lag."""
        good = mask & np.isfinite(values) & np.isfinite(sigma)
        values, sigma = np.where(good, values, 0), np.where(good, sigma, 0)
        grid = noise_grid(mask.shape[1:], sky)
        rows, columns = values.sum(2, dtype=float), values.sum(1, dtype=float)
        power = sky_power(sky, grid)[:, : grid[1] // 2 + 1]
        power[:, 1 : (grid[1] + 1) // 2] *= 2  # the half of the plane that a real transform leaves out
        variance = np.einsum("zyx,yx->z", abs(fft.rfft2(sigma, grid)) ** 2, power) / np.prod(grid)
        centres = np.column_stack([each @ np.arange(each.shape[1]) for each in (rows, columns)])
        image, image_variance = values.sum(0, dtype=float), (sigma**2).sum(0, dtype=float)
        counts = int((mask & ~good).sum()), int(mask.sum())
        return cls(rows.sum(1), variance, centres, values.max((1, 2)), image, image_variance, *counts)

    @classmethod
    def join(cls, slabs: Sequence["Sums"]) -> "Sums":
        columns = list(zip(*slabs, strict=True))
        return cls._make([*map(np.concatenate, columns[:4]), *map(sum, columns[4:])])

    def scaled(self, factors: np.ndarray) -> "Sums":
        """With each channel's sums multiplied by its factor."""
        spectrum, centres = self.spectrum * factors, self.centres * factors[:, None]
        return self._replace(spectrum=spectrum, variance=self.variance * factors**2, centres=centres)


def noise_grid(shape: tuple[int, ...], sky: np.ndarray) -> tuple[int, ...]:
    """A periodic grid on which the correlation does not wrap within `shape`."""
    return tuple(fft.next_fast_len(size + len(sky) // 2, real=True) for size in shape)


def sky_noise(shape: tuple[int, ...], sky: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Maps of unit noise with the given correlation."""
    grid = noise_grid(shape, sky)
    amplitude = np.sqrt(sky_power(sky, grid)[:, : grid[1] // 2 + 1]).astype("float32")
    return fft.irfft2(fft.rfft2(rng.standard_normal((draws, *grid), "float32")) * amplitude, grid)[
        :, : shape[0], : shape[1]
    ]


def spectral_noise(
    length: int, spectral: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Spectra of unit noise with the given correlation, along the last axis."""
    period = length + 2 * len(spectral)
    near = spectral - spectral[-1]
    power = np.maximum(2 * fft.rfft(near, period).real - near[0], 0)
    power[0] += period * spectral[-1]
    return fft.irfft(fft.rfft(rng.standard_normal((*shape, period))) * np.sqrt(power), period)[..., :length]


def line_widths(spectra: np.ndarray, smoothing: float, level: float) -> np.ndarray:
    """The width in channels between the outermost crossings of `level` × the peak, for each spectrum.

    Noise would raise the peak, so the spectra are first smoothed by a Gaussian of σ `smoothing`.
    """
    pad = int(4 * smoothing) + 1
    spectra = np.pad(spectra, ((0, 0), (pad + 1, pad + 1)))
    if smoothing:
        spectra = ndimage.gaussian_filter1d(spectra, smoothing, mode="constant", radius=pad)
    cut, rows, width = level * spectra.max(1), np.arange(len(spectra)), spectra.shape[1] - 1.0
    for side in (spectra, spectra[:, ::-1]):
        first = np.argmax(side > cut[:, None], axis=1)
        inner, outer = side[rows, first], side[rows, first - 1]
        width = width - (first - (inner - cut) / (inner - outer))
    broadening = 2 * smoothing * np.sqrt(-2 * np.log(level))
    return np.sqrt(np.maximum(width**2 - broadening**2, 1))


def image_moments(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroid (n, 2) and covariance (n, 2, 2) of each image, axes (y, x)."""
    offsets = np.indices(images.shape[1:]).reshape(2, -1)
    weights = images.reshape(len(images), -1) / images.sum((1, 2))[:, None]
    centroid = weights @ offsets.T
    second = (weights @ (offsets[:, None] * offsets).reshape(4, -1).T).reshape(-1, 2, 2)
    return centroid, second - centroid[:, :, None] * centroid[:, None]
