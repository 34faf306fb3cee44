"""The voxels around one line of a source."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import paint
from cubeflow.core.numerics.filters import FWHM, correlate
from cubeflow.core.quantities import C_KMS
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.cleaning.reader import Product
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import gaussians
from cubeflow.optical.tuning import RESOLVED

_FEWEST_PLANES = 4  # of a baseline


def cutout_voxels(cube: xr.DataArray, noise: OpticalNoise, product: Product = "pair") -> Voxels:
    """What a `Cutout` reads. Between the sky lines, a plane's offset stays: it may be the source's."""
    assert noise.sky is not None
    offsets = noise.sky.offsets * (noise.strength > RESOLVED.sky_line)[:, None, None]
    return cleaned(cube, replace(noise, sky=replace(noise.sky, offsets=offsets)), product)


@dataclass(frozen=True)
class Cutout:
    """Values and errors are in units of the median `noise.sigma`, and both are zero for blanks."""

    noise: OpticalNoise
    box: Box
    plane: float  # of the line, from which velocities are counted
    values: np.ndarray
    sigma: np.ndarray

    @classmethod
    def read(cls, read: ReadBox, noise: OpticalNoise, within: Box, plane: float, reach_kms: float) -> Self:
        """The planes of a box that lie within `reach_kms` of the line."""
        reach = reach_kms / abs(noise.sampling.at(noise.sampling.kms, plane)) + 1
        box = within.planes(int(plane - reach), int(plane + reach) + 2).clip(within)
        (values, inverse), unit = read(box), np.float32(noise.unit)
        scatter = noise.excess[box.slices[0], None, None].astype("float32") * noise.patchiness[box.slices[1:]]
        return cls(noise, box, plane, values / unit, scatter / np.where(inverse > 0, inverse * unit, np.inf))

    @cached_property
    def velocity(self) -> np.ndarray:
        """Of each plane, in km/s, as (z, 1, 1)."""
        sampling = self.noise.sampling
        return C_KMS * (
            sampling.vacuum[self.box.slices[0], None, None] / sampling.at(sampling.vacuum, self.plane) - 1
        )

    @cached_property
    def kms(self) -> float:
        """The width of a plane."""
        return float(abs(self.noise.sampling.at(self.noise.sampling.kms, self.plane)))

    @cached_property
    def seeing(self) -> float:
        """Its FWHM in pixels."""
        return float(self.noise.moffat(self.plane)[0])

    def mask_of(self, runs: np.ndarray) -> np.ndarray:
        """The voxels that runs cover."""
        paint(runs, np.ones(len(runs), "int32"), self.box.start, mask := np.zeros(self.box.shape, "int32"))
        return mask > 0

    def blur(self, planes: np.ndarray, size: float) -> np.ndarray:
        """Smooth the last two axes by a Gaussian whose FWHM is `size` seeing discs."""
        taps = gaussians(size * self.seeing / FWHM / self.noise.sampling.sides, 3)
        block = np.ascontiguousarray(planes, "float32").reshape(-1, *planes.shape[-2:])
        return correlate(block, *taps).reshape(planes.shape)

    def smoothed(
        self, values: np.ndarray, variance: np.ndarray, size: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the pixels within `size` seeing discs, and its error; zero where blank."""
        point = np.zeros([2 * round(2 * size * self.seeing / side) + 3 for side in self.noise.sampling.sides])
        point[len(point) // 2, point.shape[1] // 2] = 1
        gain = float(self.noise.variance_of_sum(self.blur(point, size), (1, 2)))
        valid = (variance > 0).astype("float32")
        share = valid / np.maximum(self.blur(valid, size), 1e-3)
        # The square of a Gaussian is a Gaussian that is √2 narrower.
        return self.blur(values, size) * share, np.sqrt(gain * self.blur(variance, size / np.sqrt(2))) * share

    def image(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum through a mask, and its variance."""
        variance = (self.sigma**2 * mask).sum(0)
        return (self.values * mask).sum(0), variance * np.where(
            mask.sum(0) > 1, self.noise.correlated_planes, 1
        )

    def levelled(self, beside: np.ndarray) -> Self:
        """Less the mean of the voxels `beside` the lines. That restores what the continuum took of them."""
        valid = self.sigma > 0
        # Weights go by plane alone, so that a bright knot does not take its neighbours' level.
        weights = (beside & valid) * self.noise.sigma.min() / self.noise.sigma[self.box.slices[0], None, None]
        weights = weights.astype("float32") ** 2
        count, total = self.blur(np.array([weights.sum(0), (weights * self.values).sum(0)]), 1)
        level = np.where(
            self.blur((weights > 0).sum(0, "float32"), 1) > _FEWEST_PLANES / 2, total / (count + 1e-30), 0
        )
        return replace(self, values=self.values - level * valid)
