"""Fluxes and spectra of a radio cube at given places, whether or not anything is there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.kernels.moments import Sums
from cubeflow.model.catalog import Flag
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import Noise
from cubeflow.ops.measure import Surveyor, with_relative_noise
from cubeflow.ops.stacking import Spectrum
from cubeflow.tiles.boxes import Box
from cubeflow.tiles.graph import Reader

LEAST_COVERAGE = 0.5
_LEAST_SHARE = 0.3  # of a point source that a channel's good pixels must hold
_MOST_PIXELS = 500


class Aperture(NamedTuple):
    """A cylinder, in pixels and channels."""

    x: float
    y: float
    z: float
    to_unit: np.ndarray  # takes (y, x) offsets within the aperture to the unit circle
    half_width: float  # of the window that is summed
    half_span: float  # of the spectrum that is kept
    area: float  # of a pixel here, over that at the centre of the field


def measure_apertures(
    cube: xr.DataArray, noise: Noise, places: Table, radius: np.ndarray, width: np.ndarray, span: float
) -> tuple[Table, list[Spectrum | None]]:
    """Sum within `radius` arcsec and a window of `width` km/s, and keep `span` km/s of each spectrum.

    Sums are divided by the share of a point source that the aperture holds. They are in the unit of
    `flux_scale`, or without one in the cube's.
    """
    geometry = Geometry.of(cube)
    scale, whole = flux_scale(geometry), Box.whole(cube.shape)
    x, y, z = (np.asarray(places[axis], float) for axis in "xyz")
    inside = np.flatnonzero(
        ((np.c_[z, y, x] >= -0.5) & (np.c_[z, y, x] < np.subtract(cube.shape, 0.5))).all(1)
    )
    steps = np.nan_to_num(abs(geometry.channel_kms(z[inside])), nan=geometry.typical_channel_kms)
    central = np.eye(2) if geometry.arcsec_per_pixel is None else geometry.arcsec_per_pixel
    matrices = (
        geometry.sky_matrices(x[inside], y[inside])
        if geometry.wcs.has_celestial and len(inside)
        else [central] * len(inside)
    )
    apertures, boxes = [], []
    for at, step, to_sky in zip(inside, steps, matrices, strict=True):
        reach = radius[at] * np.linalg.norm(np.linalg.inv(to_sky), axis=1)[::-1]
        if not 0.71 <= reach.min() <= reach.max() <= _MOST_PIXELS:
            raise CubeflowError(
                f"the radius of source {at + 1}, {radius[at]:g} arcsec, is {reach.max():.2g} pixels: "
                f"it must be from 0.71 to {_MOST_PIXELS}"
            )
        half, area = width[at] / step / 2, abs(np.linalg.det(to_sky) / np.linalg.det(central))
        aperture = Aperture(
            x[at], y[at], z[at], to_sky[:, ::-1] / radius[at], half, max(half, span / step / 2), area
        )
        centre, reach = (
            np.array([z[at], y[at], x[at]]),
            np.r_[min(aperture.half_span + 0.5, len(cube)), reach],
        )
        apertures.append(aperture)
        boxes.append(Box.of(np.ceil(centre - reach), np.floor(centre + reach) + 1).clip(whole))
    summer = _Summer(Surveyor.of(geometry, noise, scale), scale is not None, _beams(geometry))
    results = with_relative_noise(cube, noise).map("measure", summer.measure, boxes, apertures)
    table = Table({name: np.full(len(z), np.nan) for name in ("flux", "flux_err")})
    table["coverage"], table["flag"] = np.zeros(len(z)), np.zeros(len(z), int)
    spectra: list[Spectrum | None] = [None] * len(z)
    for at, (row, spectrum) in zip(inside, results, strict=True):
        table[at], spectra[at] = row, spectrum
    table["flux"].unit = table["flux_err"].unit = geometry.unit if scale is None else scale.unit
    return table, spectra


def _beams(geometry: Geometry) -> np.ndarray:
    """The beam's size in each channel, over the median."""
    if geometry.beams is None:
        return np.ones(geometry.shape[0])
    sizes = np.sqrt(geometry.beams[:, :2].prod(1))
    return sizes / np.median(sizes)


@dataclass(frozen=True)
class _Summer:
    surveyor: Surveyor
    has_flux: bool
    beam_sizes: np.ndarray

    def measure(self, read: Reader, box: Box, aperture: Aperture) -> tuple[tuple[float, ...], Spectrum]:
        surveyor, noise = self.surveyor, self.surveyor.noise
        offsets = np.moveaxis(np.mgrid[box.slices[1:]], 0, -1) - (aperture.y, aperture.x)
        circle = np.linalg.norm(offsets @ aperture.to_unit.T, axis=-1) <= 1
        spread = ((offsets @ np.linalg.inv(noise.beam_covariance)) * offsets).sum(-1)
        area = 2 * np.pi * np.sqrt(np.linalg.det(noise.beam_covariance))
        parts = []
        for slab in surveyor.slabs(box):
            values, sigma = surveyor.read(read, slab)
            sums, sizes = (
                Sums.of(values, sigma, np.broadcast_to(circle, slab.shape), noise.sky_correlation),
                self.beam_sizes[slab.slices[0], None] ** 2,
            )
            good = np.isfinite(values + sigma)[:, circle]
            beam = np.exp(-0.5 * spread[circle] / sizes) / (area * sizes)
            parts.append(
                [sums.spectrum, np.sqrt(sums.variance), (beam * good).sum(1), beam.sum(1), good.all(1)]
            )
        flux, sigma, share, most, whole = np.concatenate(parts, axis=1)
        usable = share > _LEAST_SHARE * most
        scale = surveyor.scale[box.slices[0]] * (aperture.area if surveyor.per_solid_angle else 1)
        scale = (
            surveyor.typical
            * (scale if self.has_flux else 1)
            / np.where(usable, np.minimum(share, 1), np.nan)
        )
        spectrum = Spectrum(box.start[0], flux * scale, sigma * scale)

        edges = np.arange(box.start[0], box.stop[0] + 1) - 0.5 - aperture.z
        window = np.diff(np.clip(edges, -aperture.half_width, aperture.half_width))
        coverage = window @ usable / (2 * aperture.half_width)
        _, rows, columns = noise.continuum.inside(box.start, box.shape)
        reach = np.linalg.norm(np.linalg.inv(aperture.to_unit), axis=1)
        centre = np.array([aperture.y, aperture.x])
        flags = {
            Flag.SKY_EDGE: ((centre - reach <= -1) | (centre + reach >= noise.shape[1:])).any(),
            Flag.BAND_EDGE: window.sum() < 2 * aperture.half_width - 1e-6,
            Flag.BLANKS: not whole[window > 0].all(),
            Flag.CONTINUUM: circle[rows, columns].any(),
        }
        total = (
            np.nansum(window * spectrum.flux),
            np.sqrt(surveyor.total_variance(np.nan_to_num(window * spectrum.sigma))),
        )
        flag = sum(bit for bit, raised in flags.items() if raised)
        return (*(total if coverage >= LEAST_COVERAGE else (np.nan, np.nan)), coverage, flag), spectrum
