"""A resolved source's spectrum, with its rotation taken out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, sparse

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.engine.graph import ReadBox
from cubeflow.engine.readers import SLAB_VOXELS
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.tuning import RESOLVED, SEARCH

_LEAST_SLAB = 512  # planes; the continuum of a thinner slab costs more than its voxels
_NEAR = 150  # planes on either side, within which the scatter is measured


@dataclass(frozen=True)
class Derotated:
    """The whole source's flux by plane, in units of the median `noise.sigma`, and its inverse variance."""

    flux: np.ndarray
    weights: np.ndarray
    snr: np.ndarray  # of a line as wide as the source's own, over the scatter that this has around each plane
    excess: np.ndarray  # that scatter, over what the weights say

    @classmethod
    def read(
        cls, read: ReadBox, noise: OpticalNoise, box: Box, light: np.ndarray, ridge: np.ndarray, kms: float
    ) -> Self:
        """Spaxels count by their `light`, and are shifted by their `ridge`. The lines' FWHM is `kms`."""
        sampling, unit, planes = noise.sampling, noise.unit, np.arange(noise.shape[0])
        lit, step = np.flatnonzero(light), abs(sampling.kms).min() / 2
        speeds, groups = np.unique(np.round(ridge.flat[lit] / step), return_inverse=True)
        shares, shape = light.flat[lit] / light.sum(), (light.size, len(speeds))
        once, twice = (sparse.csr_array((shares**k, (lit, groups)), shape, "float32") for k in (1, 2))
        sums = np.empty((2, len(planes), len(speeds)))
        depth = max(min(_LEAST_SLAB, 128 * SLAB_VOXELS // light.size), 16)
        for slab in box.pieces((depth, *box.shape[1:])):
            values, inverse = (each.reshape(len(each), -1) for each in read(slab))
            inverse *= np.float32(unit)
            sums[:, slab.slices[0]] = (values / np.float32(unit) * inverse**2) @ once, inverse**2 @ twice
        sums /= noise.excess[:, None] ** 2 * noise.variance_of_sum(light, (1, 2)) / (light**2).sum()
        total, weights = (
            sum(
                np.interp(planes + speed * step / sampling.kms, planes, each, 0, 0)
                for speed, each in zip(speeds, part.T, strict=True)
            )
            for part in sums
        )
        flux, window = np.asarray(total / (weights + 1e-30)), round(RESOLVED.baseline_kms / step) | 1
        # The continuum took a little of each faint line, which is made up for beside it.
        if len(flux) > 2 * window:
            flux[weights > 0] -= ndimage.median_filter(flux[weights > 0], 2 * window + 1, mode="mirror")
        total = flux * weights
        sigma = max(kms / FWHM / sampling.usual_kms, 0.5)
        taps = np.exp(-0.5 * (np.arange(-int(3 * sigma) - 1, int(3 * sigma) + 2) / sigma) ** 2)
        gain = noise.variance_of_sum(taps, (0,)) / (taps @ taps)
        snr = ndimage.correlate1d(total, taps) / np.sqrt(gain * ndimage.correlate1d(weights, taps**2) + 1e-30)
        excess = _scatter_below_zero(snr)
        return cls(flux, weights / excess**2, snr / excess, excess)


def _scatter_below_zero(snr: np.ndarray) -> np.ndarray:
    """Sky residuals and a continuum's features swing both ways, whereas the lines are positive."""
    below = np.flatnonzero(snr < 0)
    if not len(below):
        return np.ones(len(snr))
    depth = ndimage.median_filter(-snr[below], min(_NEAR, len(below)), mode="mirror")
    usual = MAD_TO_SIGMA * np.interp(np.arange(len(snr)), below, depth)
    return np.max(
        [usual, ndimage.maximum_filter1d(-snr, _NEAR // 3) / SEARCH.deepest_trough, np.ones(len(snr))], 0
    )
