"""Sérsic ellipses seen through a Moffat, and line shapes.

Both radial laws are written as sums of Gaussians, whose convolution is again such a sum.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from cubeflow.optical.selfi.sampler.kernel import kernel, summing_kernel

INDICES = (0.5, 1.0, 2.0)
_TERMS = 4
_SHARES = (np.arange(400) + 0.5) / 400  # of the light, each in a ring of its own
_PIXEL = 1 / 12  # the variance that a square pixel adds
_SKY_SIGMAS, _LINE_SIGMAS = 4.5, 3.5


def _mixture(radii: np.ndarray) -> np.ndarray:
    """The (shares, variances) of round Gaussians, fitted by EM to rings of equal light."""
    half = radii[:, None] ** 2 / 2
    shares, variances = np.full(_TERMS, 1 / _TERMS), np.quantile(half, np.linspace(0.15, 0.97, _TERMS))
    for _ in range(400):
        member = special.softmax(np.log(shares / variances) - half / variances, axis=1)
        shares, variances = member.mean(0), (member * half).sum(0) / member.sum(0)
    return np.array([shares, variances])


@lru_cache(1)
def sersic_mixtures() -> np.ndarray:
    """For each of `INDICES`, the mixture of a profile whose half-light radius is 1."""
    gaussian = np.zeros((2, _TERMS))
    gaussian[:, 0] = 1, 1 / math.log(4)
    rings = [(special.gammaincinv(2 * n, _SHARES) / special.gammaincinv(2 * n, 0.5)) ** n for n in INDICES]
    return np.array([gaussian, *map(_mixture, rings[1:])])


@lru_cache(256)
def _unit_moffat(beta: float) -> np.ndarray:
    return _mixture(np.sqrt(((1 - _SHARES) ** (1 / (1 - beta)) - 1) / (2 ** (1 / beta) - 1)) / 2)


def moffat_mixture(fwhm: float, beta: float) -> np.ndarray:
    """The mixture of a Moffat, `fwhm` pixels wide, averaged over a pixel."""
    shares, variances = _unit_moffat(round(max(float(beta), 1.5), 2))
    return np.array([shares, variances * fwhm**2 + _PIXEL])


def psf_overlap(psf: np.ndarray, distance: float) -> float:
    """The cosine between the images of two points that are `distance` pixels apart."""
    variances = np.add.outer(psf[1], psf[1])
    peaks = np.outer(psf[0], psf[0]) / variances
    return float((peaks * np.exp(-(distance**2) / (2 * variances))).sum() / peaks.sum())


def pixel_grid(ny: int, nx: int) -> np.ndarray:
    """The (y, x) of each pixel of a flattened image."""
    return np.indices((ny, nx), np.float32).reshape(2, -1)


@summing_kernel
def _add_gaussian(
    out: np.ndarray, ys: np.ndarray, xs: np.ndarray, terms: tuple[float, float, float, float, float, float]
) -> None:
    f = np.float32
    x, y, peak = f(terms[0]), f(terms[1]), f(terms[2])
    xx, xy, yy = f(terms[3] / 64), f(terms[4] / 32), f(terms[5] / 64)
    for p in range(len(out)):
        dx, dy = xs[p] - x, ys[p] - y
        # exp(-32 t) as a cubic raised to the 32nd power, which vectorises where `exp` does not.
        t = min(dx * (xx * dx + xy * dy) + yy * dy * dy, f(0.7))
        value = f(1) - t * (f(1) - t * (f(0.5) - t * f(1 / 6)))
        for _ in range(5):
            value *= value
        out[p] += peak * value


@kernel
def draw_ellipse(
    out: np.ndarray,
    grid: np.ndarray,
    ellipse: tuple[float, float, float, float, float],
    sersic: np.ndarray,
    psf: np.ndarray,
    aspect: float = 1.0,
) -> tuple[int, int]:
    """Fill a flattened image with a profile of unit flux, and give the range of pixels that it reaches.

    `ellipse` is x, y, the half-light semi-axes, and the major axis's angle from x toward y. The axes and
    the angle are on the sky, where a pixel has unit area and is `aspect` times as long in x as in y.
    """
    x, y, major, minor, angle = ellipse
    ny, nx = int(grid[0, -1]) + 1, int(grid[1, -1]) + 1
    cos, sin = math.cos(angle), math.sin(angle)
    for p in range(len(out)):
        out[p] = 0
    first, last = len(out), 0
    for i in range(sersic.shape[1]):
        for j in range(psf.shape[1] if sersic[0, i] else 0):
            along, across = sersic[1, i] * major**2 + psf[1, j], sersic[1, i] * minor**2 + psf[1, j]
            xx, yy = cos**2 / along + sin**2 / across, sin**2 / along + cos**2 / across
            xy, area = cos * sin * (1 / along - 1 / across), along * across
            if aspect != 1:
                # The covariance is stretched, except for the part that the pixel itself adds.
                wide, high = (yy * area - _PIXEL) / aspect + _PIXEL, (xx * area - _PIXEL) * aspect + _PIXEL
                shear = xy * area
                area = wide * high - shear**2
                xx, xy, yy = high / area, shear / area, wide / area
            reach = _SKY_SIGMAS * math.sqrt(xx * area)
            a, b = nx * min(max(int(y - reach + 1), 0), ny), nx * min(max(int(y + reach + 1), 0), ny)
            peak = sersic[0, i] * psf[0, j] / (2 * math.pi * math.sqrt(area))
            terms = (x, y, peak, xx, xy, yy)
            _add_gaussian(out[a:b], grid[0][a:b], grid[1][a:b], terms)
            first, last = min(first, a), max(last, b)
    return first, last


@kernel
def draw_line(out: np.ndarray, centre: float, sigma: float, skew: float) -> tuple[int, int]:
    """Fill the planes that a line of unit flux reaches, and give their range.

    Its sides are Gaussians of widths σ (1 - skew) and σ (1 + skew), and `centre` is its mean.
    """
    low, high = sigma * (1 - skew), sigma * (1 + skew)
    mode = centre - math.sqrt(2 / math.pi) * (high - low)
    first = max(int(mode - _LINE_SIGMAS * low + 1), 0)
    last = min(int(mode + _LINE_SIGMAS * high + 1), len(out))
    for z in range(first, last):
        offset = (z - mode) / (low if z < mode else high)
        out[z] = math.exp(-offset * offset / 2) / (sigma * math.sqrt(2 * math.pi))
    return first, last


@summing_kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product of two float32 vectors."""
    total = np.float32(0)
    for p in range(len(a)):
        total += a[p] * b[p]
    return float(total)
