"""Images of a point source, and of a galaxy, through Moffat seeing. Lengths are in pixels."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

_NODES = 17
_RADIUS_SCALE, _RADIUS_STEP = 0.2, 0.12
_RADII = _RADIUS_SCALE * np.sinh(_RADIUS_STEP * np.arange(40))  # in seeing discs
_DISTANCES = 0.5 * np.sinh(np.linspace(0, 5, 72))


def moffat(distance2: np.ndarray, fwhm: float, beta: float) -> np.ndarray:
    """The share of a point source's flux in a pixel, at a squared distance."""
    alpha2 = fwhm**2 / (4 * (2 ** (1 / beta) - 1))
    return (beta - 1) / (np.pi * alpha2) * (1 + distance2 / alpha2) ** -beta


def separable_moffat(distance2: np.ndarray, fwhm: float, beta: float) -> tuple[np.ndarray, np.ndarray]:
    """A Moffat of unit norm as the two terms that `correlate` takes; `distance2` is (spot, y, x)."""
    left, values, right = np.linalg.svd(moffat(distance2, fwhm, beta).mean(0))
    return (left[:, :2] * values[:2] / np.hypot(*values[:2])).T, right[:2]


@lru_cache(maxsize=64)
def _profiles(beta: float) -> np.ndarray:
    """The image of a galaxy of unit flux by (radius, distance), for a seeing of unit FWHM.

    A Moffat is a gamma mixture of Gaussians in 1 / σ², and the galaxy one in σ². Shape 1.5 would give an
    exponential disc; this is a little more peaked, as haloes and bulges make it. Convolution adds variances.
    """
    quantiles = special.expit(np.linspace(-8, 8, _NODES))
    shares = quantiles * (1 - quantiles) / (quantiles * (1 - quantiles)).sum()
    seeing = 1 / (8 * (2 ** (1 / beta) - 1) * special.gammaincinv(beta - 1, quantiles))
    galaxy, weights = 1.27 * special.gammaincinv(1.0, quantiles), np.outer(shares, shares).ravel()
    variances = (np.add.outer(seeing, radius**2 * galaxy).ravel() for radius in _RADII)
    return np.array(
        [np.exp(-np.outer(_DISTANCES**2, 0.5 / v)) @ (weights / (2 * np.pi * v)) for v in variances]
    )


def galaxy_profile(fwhm: float, beta: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances, and the share of a galaxy's flux in a pixel at each, for a half-light `radius`."""
    table = _profiles(max(round(beta * 10) / 10, 1.1))
    place = min(math.asinh(radius / fwhm / _RADIUS_SCALE) / _RADIUS_STEP, len(_RADII) - 1.001)
    low, high = table[int(place) : int(place) + 2]
    return _DISTANCES * fwhm, (low + place % 1 * (high - low)) / fwhm**2


def shared_light(distance: Any, size: Any, other: Any) -> Any:
    """About the share of a source's S/N that a filter on another sees. The sizes are their FWHMs."""
    return (1 + 1.3 * distance**2 / (size**2 + other**2)) ** -2.2
