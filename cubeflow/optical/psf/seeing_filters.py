"""The sky filters of an optical cube: the seeing at each wavelength, then the bank's cascade of Gaussians."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.filters import FWHM, correlate, gaussian_taps
from cubeflow.detection.sky_filters import SIZES
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import separable_moffat

LINE_SIZES = SIZES[:3]  # in seeing discs; on larger scales, systematics limit an optical cube
TYPICAL_PLANES = 4  # of a line
_STEP = 0.02  # planes whose FWHM agrees to this share have one filter


def gaussians(sigmas: np.ndarray, reach: float = 2.2) -> np.ndarray:
    """Taps of one length for each σ, cut at `reach` σ."""
    taps = [gaussian_taps(sigma, reach) for sigma in sigmas]
    return np.array([np.pad(each, (max(map(len, taps)) - len(each)) // 2) for each in taps])


@dataclass(frozen=True)
class SeeingFilters:
    """Separable filters for runs of planes."""

    starts: np.ndarray  # the first plane of each run, and the end of the band
    terms: list[tuple[np.ndarray, np.ndarray]]
    cascade: list[np.ndarray]  # (axis, tap)
    fwhm: float  # in pixels, at the middle of the band

    @classmethod
    def of(cls, noise: OpticalNoise, sizes: Any = LINE_SIZES) -> Self:
        fwhm, beta = noise.moffat(np.arange(noise.shape[0]))
        starts = np.r_[0, np.flatnonzero(np.diff(np.round(np.log(fwhm) / _STEP))) + 1, len(fwhm)]
        middle, sides = float(fwhm[len(fwhm) // 2]), noise.sampling.sides
        radius = max(round(1.9 * fwhm.max() / sides.min()), 2)
        distance2 = noise.sampling.squared_distances(*np.ogrid[-radius : radius + 1, -radius : radius + 1])
        terms = [separable_moffat(distance2, fwhm[z], beta[z]) for z in (starts[:-1] + starts[1:]) // 2]
        steps = np.sqrt(np.diff(np.r_[1, sizes] ** 2)) * middle / FWHM
        return cls(
            starts, terms, [gaussians(step / sides) if step else np.ones((2, 1)) for step in steps], middle
        )

    @property
    def reach(self) -> int:
        """How far, in pixels, the largest filter looks."""
        return self.terms[0][0].shape[1] // 2 + sum(taps.shape[1] // 2 for taps in self.cascade)

    def nearest_size(self, size: float) -> int:
        """The index in LINE_SIZES that suits a source with this FWHM in pixels."""
        return int(abs(LINE_SIZES - size / self.fwhm).argmin())

    def apply(self, block: np.ndarray, planes: np.ndarray, out: Any = None) -> Iterator[np.ndarray]:
        """The block after each size's filter. `planes`, which rise, say where its planes lie in the band.

        `out` may hold an array for each size.
        """
        out = [np.empty_like(block), *[None] * (len(self.cascade) - 1)] if out is None else out
        filtered, edges = out[0], np.searchsorted(planes, self.starts)
        for first, last, terms in zip(edges, edges[1:], self.terms, strict=False):
            if last > first:
                correlate(block[first:last], *terms, out=filtered[first:last])
        for taps, target in zip(self.cascade, out, strict=True):
            filtered = correlate(filtered, taps[0], taps[1], out=target) if taps.shape[1] > 1 else filtered
            yield filtered

    def kernels(self, run: int) -> Iterator[np.ndarray]:
        """Each size's filter as an image."""
        kernel = self.terms[run][0].T @ self.terms[run][1]
        for taps in self.cascade:
            kernel = np.pad(kernel, taps.shape[1] // 2)
            for axis in (0, 1):
                kernel = ndimage.convolve1d(kernel, taps[axis], axis, mode="constant")
            yield kernel

    def sigma(self, noise: OpticalNoise) -> np.ndarray:
        """The noise after each size's filter, for unit noise before; shape (size, z)."""
        runs = [
            [noise.variance_of_sum(k, (1, 2)) for k in self.kernels(run)] for run in range(len(self.terms))
        ]
        return np.repeat(np.sqrt(runs), np.diff(self.starts), axis=0).T

    def coverage(self, valid: np.ndarray) -> np.ndarray:
        """By how much edges and blank spaxels lower each size's noise; shape (size, y, x)."""
        squares = (k**2 / (k**2).sum() for k in self.kernels(len(self.terms) // 2))
        shares = [correlate(valid[None].astype("float32"), s.sum(1), s.sum(0))[0] for s in squares]
        return np.sqrt(np.clip(shares, 0.2, 1)).astype("float32")

    def brightness(self, images: np.ndarray, planes: np.ndarray) -> np.ndarray:
        """Images of the continuum as each size's filter sees them over a typical line; (size, image, y, x).

        For images in σ, this is a signal-to-noise ratio for uncorrelated noise.
        """
        images = np.nan_to_num(images).astype("float32")
        norms = [np.sqrt((k**2).sum() / TYPICAL_PLANES) for k in self.kernels(len(self.terms) // 2)]
        return np.array(
            [abs(each) / norm for each, norm in zip(self.apply(images, planes), norms, strict=True)],
            "float32",
        )
