"""One rotating disc of HI."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cubeflow.kernels.filters import FWHM
from cubeflow.kernels.moments import line_widths
from cubeflow.tiles.boxes import Box

DISPERSION_KMS = 9.0
_RIM = 1.5  # of the HI radius; the profile has fallen below 1% of its peak


def profile(radius: np.ndarray) -> np.ndarray:
    """The surface density in M☉/pc² at a radius in units of the HI radius: an offset Gaussian."""
    return np.exp((0.61**2 - (radius - 0.39) ** 2) / (2 * 0.35**2))


def mean_density() -> float:
    """The whole mass over the area within the HI radius, in M☉/pc²."""
    radius = np.linspace(0, _RIM, 301)
    return float(np.trapezoid(2 * radius * profile(radius), radius))


@dataclass(frozen=True)
class Disc:
    """A thin disc with a flat rotation curve. Lengths are in pixels, and speeds in channels."""

    centre: tuple[float, float, float]  # z, y, x
    total: float  # the sum of its voxels
    radius: float
    speed: float  # of rotation; positive if the receding side has the higher channels
    dispersion: float
    inclination: float  # radians
    pa: float  # radians, of the receding side from +y toward -x
    beam: float  # FWHM

    @property
    def box(self) -> Box:
        sky = _RIM * self.radius + 4 * self.beam / FWHM + 2
        reach = np.array([abs(self.speed) * np.sin(self.inclination) + 4 * self.dispersion + 2, sky, sky])
        return Box.of(np.floor(self.centre - reach), np.ceil(self.centre + reach) + 1)

    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """Offsets (z, y, x) from the centre, and masses."""
        count = int(max(4000, 60 * self.radius**2))
        radius = _RIM * np.sqrt((np.arange(count) + 0.5) / count)
        angle = np.arange(count) * np.pi * (3 - np.sqrt(5))  # a sunflower covers the disc evenly
        along, across = self.radius * radius * [np.cos(angle), np.sin(angle) * np.cos(self.inclination)]
        velocity = self.speed * np.sin(self.inclination) * np.cos(angle) * -np.expm1(-radius / 0.15)
        sin, cos = np.sin(self.pa), np.cos(self.pa)
        return np.array([velocity, along * cos - across * sin, -along * sin - across * cos]), profile(radius)

    def width(self, level: float) -> float:
        """The width of the spectrum at `level` × its peak, in channels."""
        (velocity, _, _), mass = self._points()
        step = self.dispersion / 4
        spectrum = np.bincount(((velocity - velocity.min()) / step + 24.5).astype(int), mass)
        spectrum = ndimage.gaussian_filter1d(np.pad(spectrum, (0, 24)), 4.0)
        return float(step * line_widths(spectrum[None], 0, level)[0])

    def render(self) -> np.ndarray:
        """The voxels of `box`."""
        box, (points, mass) = self.box, self._points()
        points += np.subtract(self.centre, box.start)[:, None]
        low, voxels = points.astype(int), np.zeros(box.shape)
        for corner in np.ndindex(2, 2, 2):
            index = low + np.array(corner)[:, None]
            np.add.at(voxels, tuple(index), mass * (1 - abs(points - index)).prod(0))
        # Sharing a point between neighbours has already added a variance of 1/6.
        variances = np.array([self.dispersion**2 + 1 / 12, *[(self.beam / FWHM) ** 2] * 2]) - 1 / 6
        voxels = ndimage.gaussian_filter(voxels, np.sqrt(np.maximum(variances, 0)), mode="constant")
        return (voxels * (self.total / voxels.sum())).astype("float32")
