"""The sky filters of the template bank.

The best filter for a source T in noise of power P is T(k) / P(k). Every template is the beam
smoothed by a Gaussian, so one filter, beam / P, is followed by a cascade of small Gaussians, on a
grid that halves with every second size.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy import fft

from cubeflow.core.numerics.correlation import centred_transform, sky_power, taper
from cubeflow.core.numerics.filters import correlate, fwhm_axes, gaussian_image, gaussian_taps

SIZES = 2.0 ** (np.arange(6) / 2)  # FWHM in beams
STRIDES = 2 ** (np.arange(len(SIZES)) // 2)  # pixels between samples
_REACH_BEAMS = 3.5
_FLOORS = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0)  # of the peak power
_KEPT = 0.995  # of the smaller templates' signal-to-noise ratio, by the cheapest separable terms


@dataclass(frozen=True)
class SkyFilters:
    """Separable filters for one beam and one noise covariance."""

    rows: np.ndarray  # (term, tap): the first filter is the sum of outer(rows[i], columns[i])
    columns: np.ndarray
    cascade: list[np.ndarray]  # taps from each size to the next, on the former's grid
    sigma: np.ndarray  # the noise after each size's filter
    plain: list[np.ndarray]  # each size's template as taps, with no regard to the noise power
    plain_sigma: np.ndarray

    @classmethod
    def design(cls, covariance: np.ndarray, beam: np.ndarray) -> Self:
        """From the noise covariance by lag, and the beam's Gaussian covariance, both in pixels."""
        return cls._designed(*(tuple(map(tuple, each.tolist())) for each in (covariance, beam)))

    @classmethod
    @lru_cache(maxsize=4)  # the search and each network ask for the same
    def _designed(cls, *matrices: tuple[tuple[float, ...], ...]) -> Self:
        covariance, beam = map(np.array, matrices)
        width = np.linalg.det(beam) ** 0.25
        cascade = [gaussian_taps(width * SIZES[j] / STRIDES[j]) for j in range(len(SIZES) - 1)]
        plain = [gaussian_taps(width * size) for size in SIZES]
        shape = (fft.next_fast_len(max(4 * len(plain[-1]), 2 * len(covariance))),) * 2
        power = sky_power(covariance, shape)
        smoothing = [np.ones(shape)]
        for taps, stride in zip(cascade, STRIDES, strict=False):
            smoothing.append(smoothing[-1] * _separable_transform(taps, shape, int(stride)))
        rows, columns = _first_filter(covariance, beam, power, np.array(smoothing))
        first = centred_transform(rows.T @ columns, shape)
        sigma = np.array([np.sqrt(np.mean((first * each) ** 2 * power)) for each in smoothing])
        plain_sigma = np.array([smoothed_sigma(covariance, taps) for taps in plain])
        return cls(rows.astype("float32"), columns.astype("float32"), cascade, sigma, plain, plain_sigma)

    def apply(self, cells: np.ndarray, *sizes: np.ndarray) -> None:
        """Fill one array for each size, on its own grid, with the filtered cells."""
        correlate(cells, self.rows, self.columns, out=sizes[0])
        for size, taps in enumerate(self.cascade):
            correlate(sizes[size], taps, taps, STRIDES[size + 1] // STRIDES[size], out=sizes[size + 1])

    @property
    def reach(self) -> int:
        """How far, in pixels, the largest filter looks."""
        cascade = sum(len(taps) // 2 * stride for taps, stride in zip(self.cascade, STRIDES, strict=False))
        return int(self.rows.shape[1] // 2 + cascade)


def single_filter(
    covariance: np.ndarray, beam: np.ndarray, size: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The separable terms of one template, `size` beams across, and the noise after it."""
    filters = SkyFilters.design(covariance, beam)
    taps = gaussian_taps(np.linalg.det(beam) ** 0.25 * np.sqrt(size**2 - 1), 3) if size > 1 else np.ones(1)
    rows, columns = (
        np.array([np.convolve(term, taps) for term in terms]) for terms in (filters.rows, filters.columns)
    )
    return rows, columns, _filtered_sigma(covariance, rows.T @ columns)


def _filtered_sigma(covariance: np.ndarray, kernel: np.ndarray) -> float:
    shape = (fft.next_fast_len(2 * len(kernel) + len(covariance)),) * 2
    return float(np.sqrt(np.mean(centred_transform(kernel, shape) ** 2 * sky_power(covariance, shape))))


def smoothed_sigma(covariance: np.ndarray, taps: np.ndarray) -> float:
    """The noise after filtering both sky axes with `taps`."""
    return _filtered_sigma(covariance, np.outer(taps, taps))


def _separable_transform(taps: np.ndarray, shape: tuple[int, ...], stride: int = 1) -> np.ndarray:
    line = (
        np.cos(2 * np.pi * np.outer(fft.fftfreq(shape[0]), stride * (np.arange(len(taps)) - len(taps) // 2)))
        @ taps
    )
    return np.outer(line, line)


def _first_filter(
    covariance: np.ndarray, beam: np.ndarray, power: np.ndarray, smoothing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """beam / P as few separable terms, with P floored until the cube's edges and blanks are harmless."""
    shape = power.shape
    beam_fwhm = fwhm_axes(beam)[1]
    radius = min(max(round(_REACH_BEAMS * beam_fwhm), 3), shape[0] // 4)
    template = centred_transform(gaussian_image(beam, radius), shape)
    smooth_power = sky_power(covariance * taper(len(covariance) // 2, 1.3 * radius), shape)
    lags = np.arange(-radius, radius + 1) % shape[0]
    for floor in _FLOORS:
        ideal = fft.ifft2(template / np.maximum(smooth_power, floor * smooth_power.max())).real
        kernel = ideal[np.ix_(lags, lags)] * taper(radius, radius + 1)
        if _edge_excess(kernel, power) < 1.1:
            break

    def signal_to_noise(kernel: np.ndarray) -> np.ndarray:
        filters = centred_transform(kernel, shape) * smoothing
        return (filters * template * smoothing).mean((1, 2)) / np.sqrt((filters**2 * power).mean((1, 2)))

    goal = _KEPT * signal_to_noise(kernel)
    reaches = sorted({*range(3, radius, 4), radius})  # taps are applied eight at a time
    for rank, reach in sorted(
        itertools.product(range(1, 6), reaches), key=lambda pair: pair[0] * (pair[1] // 4 + 1)
    ):
        inner = slice(radius - reach, radius + reach + 1)
        left, values, right = np.linalg.svd(kernel[inner, inner] / kernel.max())
        rows, columns = (left[:, :rank] * values[:rank]).T, right[:rank]
        if (signal_to_noise(rows.T @ columns) / goal)[:4].mean() >= 1:
            break
    return rows, columns


def _edge_excess(kernel: np.ndarray, power: np.ndarray) -> float:
    """The most by which a straight edge nearby raises the filtered variance.

    Cutting band-limited noise puts power where there was none, which is where the filter is keenest.
    """
    radius, index = len(kernel) // 2, np.arange(len(kernel))
    keep = index >= np.arange(radius + 1)[:, None]
    cut = np.concatenate([kernel * keep[:, None, :], kernel * keep[:, :, None]])
    variances = (abs(fft.fft2(cut, power.shape)) ** 2 * power).mean((1, 2))
    return float(variances.max() / variances[0])
