"""The binned, noise-weighted grid on which searches run."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.correlation import binned_covariance, window_variance
from cubeflow.core.numerics.filters import bin_weighted, fwhm_axes
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import Reduced
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.normalize import normalized_voxels

_SAMPLES_PER_BEAM = 2.4


def search_factors(geometry: Geometry, noise: Noise, min_width: float | None) -> Triple:
    """The voxels to a cell: `min_width` km/s of channels, and pixels that still sample the beam."""
    channel = geometry.typical_channel_kms
    if min_width is None:
        # Galaxies' lines are wider than 8 km/s, but a narrow band was tuned to something narrower.
        min_width = min(np.clip(4 * channel, 8, 34), geometry.shape[0] * channel / 16)
    minor = fwhm_axes(noise.beam_covariance)[0]
    sky = max(int(min(noise.beam_pixels, 1.3 * minor) / _SAMPLES_PER_BEAM + 0.2), 1)
    return int(np.clip(round(min_width / channel), 1, geometry.shape[0])), sky, sky


@dataclass(frozen=True)
class Grid:
    """Cells that hold Σ weight × voxel / σ, with 1 / σ as each channel's weight. Blanks add nothing."""

    factors: Triple
    shape: Triple
    weights: np.ndarray
    spectral_correlation: np.ndarray
    covariance: np.ndarray  # of the cells of one channel, by sky lag
    beam: np.ndarray  # its Gaussian covariance, in cells

    @classmethod
    def of(cls, noise: Noise, factors: Triple) -> Self:
        weights = np.nan_to_num(np.nanmedian(noise.channel) / noise.channel).astype("float32")
        beam = (noise.beam_covariance + np.eye(2) * (factors[1] ** 2 - 1) / 12) / factors[1] ** 2
        covariance = binned_covariance(noise.sky_correlation, factors[1])
        shape = Box.whole(noise.shape).coarsen(factors).shape
        return cls(factors, shape, weights, noise.spectral_correlation, covariance, beam)

    def voxels(self, cube: Any, noise: Noise) -> Voxels:
        """The cells of a cube."""
        fine = normalized_voxels(cube, noise)
        return fine.then(
            Reduced(partial(_bin, self.weights, self.factors), fine.reader, self.factors, self.shape)
        )

    def gains(self, width: int, centred: bool = False) -> np.ndarray:
        """1 / σ of the sum of `width` planes from each plane, or about it, for unit noise on the sky."""
        start = (np.arange(self.shape[0]) - centred * (width // 2)) * self.factors[0]
        variance = window_variance(
            self.weights, self.spectral_correlation, start, start + width * self.factors[0]
        )
        return np.divide(1, np.sqrt(abs(variance)), out=np.zeros(len(start)), where=variance > 1e-9)


def _bin(weights: np.ndarray, factors: Triple, block: np.ndarray, origin: Triple, out: np.ndarray) -> None:
    bin_weighted(block, weights[origin[0] :], factors, out)
