"""Sum spectra over a window, and average those of sources too faint to see alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cubeflow.core.catalog import Flag
from cubeflow.core.numerics.correlation import window_variance

_LEAST_COVERAGE = 0.5


class Spectrum(NamedTuple):
    """The flux in each channel from `start`, NaN if it has no data, and that flux's 1σ error."""

    start: int
    flux: np.ndarray
    sigma: np.ndarray


def sum_window(
    spectrum: Spectrum, z: float, half: float, correlation: np.ndarray
) -> tuple[float, float, float, int]:
    """The flux within `half` channels of `z`, its error, the share of the window with data, and flags."""
    edges = spectrum.start + np.arange(len(spectrum.flux) + 1) - 0.5 - z
    window, good = np.diff(np.clip(edges, -half, half)), np.isfinite(spectrum.flux + spectrum.sigma)
    flux, sigma = (np.where(good, window * each, 0) for each in (spectrum.flux, spectrum.sigma))
    coverage = round(float(window @ good / (2 * half)), 6)
    flag = Flag.BAND_EDGE * (window.sum() < 2 * half * 0.999) + Flag.BLANKS * window[~good].any()
    if coverage < _LEAST_COVERAGE:
        return np.nan, np.nan, coverage, int(flag)
    variance = window_variance(sigma, correlation, np.array(0), np.array(len(sigma)))
    return float(flux.sum()), float(np.sqrt(variance)), coverage, int(flag)


def stack_spectra(
    spectra: Sequence[Spectrum],
    centres: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    correlation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weighted mean flux between velocity `edges`, its error, and how many spectra cover each bin.

    A spectrum is at rest in channel `centres`, and has `steps` km/s a channel. `correlation` is the noise's,
    by lag; its last value holds for every longer lag.
    """
    total, variance, weight, count = np.zeros((4, len(edges) - 1))
    for (start, flux, sigma), centre, step, w in zip(spectra, centres, steps, weights, strict=True):
        bins = centre - start + 0.5 + edges / step
        widest = int(np.ceil(abs(np.diff(bins)).max())) + 1  # the most channels that a bin touches
        low, high = np.sort([bins[:-1], bins[1:]], axis=0)[..., None]
        channels = np.floor(low).astype(int) + np.arange(widest)
        flux, sigma = (np.r_[np.nan, each, np.nan].take(channels + 1, mode="clip") for each in (flux, sigma))
        good = np.isfinite(flux + sigma)
        shares = good * np.maximum(np.minimum(high, channels + 1) - np.maximum(low, channels), 0)
        covered = shares.sum(1) > 0.999 * abs(np.diff(bins))
        noise, lags = np.where(good, shares * sigma, 0), correlation.take(np.arange(widest), mode="clip")
        total += w * covered * np.where(good, shares * flux, 0).sum(1)
        variance += w**2 * covered * (noise @ linalg.toeplitz(lags) * noise).sum(1)
        weight += w * covered
        count += covered
    weight[count == 0] = np.nan
    return total / weight, np.sqrt(variance) / weight, count.astype(int)


def weighted_mean(values: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The mean, its error from the noise, and its error from the scatter of the values (by jackknife)."""
    weights, count = weights / weights.sum(), len(values)
    mean = weights @ values
    without = (mean - weights * values) / (1 - weights) if count > 1 else np.full(1, np.nan)
    return float(mean), float(np.linalg.norm(weights * errors)), float(without.std() * np.sqrt(count - 1))
