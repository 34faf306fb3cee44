"""Spectra of a radio cube at given places, whether or not anything is there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import squared_distances
from cubeflow.core.numerics.moments import Sums
from cubeflow.detection.stacking import Spectrum
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.measure.tuning import LEAST_SHARE
from cubeflow.radio.noise.model import Noise

_LEAST_PIXELS, LARGEST_PIXELS = np.sqrt(0.5), 500  # of a radius; the least holds a pixel wherever it lies


class _Aperture(NamedTuple):
    centre: np.ndarray  # (y, x)
    outline: np.ndarray  # the covariance, in pixels², whose 1σ ellipse the aperture is
    area: float  # of a pixel here, over that at the centre of the field


def aperture_spectra(
    cube: xr.DataArray,
    noise: Noise,
    places: np.ndarray,
    radius: np.ndarray,
    reach: np.ndarray,
    excess: np.ndarray | None,
) -> tuple[list[Spectrum], np.ndarray]:
    """Sum within `radius` arcsec of each (z, y, x), out to `reach` channels. Gives spectra and flags.

    Sums are divided by the share of a point source that the aperture holds, with the `excess` of any
    dirty beam. They are in the unit of `flux_scale`, or without one in the cube's.
    """
    geometry = Geometry.of(cube)
    central = np.eye(2) if geometry.arcsec_per_pixel is None else geometry.arcsec_per_pixel
    to_sky = np.broadcast_to(central, (len(places), 2, 2))
    if geometry.wcs.has_celestial and len(places):
        to_sky = geometry.sky_matrices(places[:, 2], places[:, 1])
    to_unit = to_sky[..., ::-1] / radius[:, None, None]
    outlines = np.linalg.inv(to_unit.swapaxes(1, 2) @ to_unit)
    across = np.sqrt(np.diagonal(outlines, axis1=1, axis2=2))
    if len(wrong := np.flatnonzero((across.min(1) < _LEAST_PIXELS) | (across.max(1) > LARGEST_PIXELS))):
        raise CubeflowError(
            f"a radius of {radius[wrong[0]]:g} arcsec is {across[wrong[0]].max():.2g} pixels: "
            f"it must be from {_LEAST_PIXELS:.2f} to {LARGEST_PIXELS}"
        )
    reach = np.c_[reach, across]
    starts, stops = np.ceil(places - reach), np.floor(places + reach) + 1
    boxes = [Box.of(*ends).clip(Box.whole(cube.shape)) for ends in zip(starts, stops, strict=True)]
    apertures = list(
        map(_Aperture, places[:, 1:], outlines, abs(np.linalg.det(to_sky) / np.linalg.det(central)))
    )
    sizes = np.ones(len(cube)) if geometry.beams is None else geometry.beams[:, :2].prod(1)
    scale = flux_scale(geometry)
    photometer = _AperturePhotometer(
        Photometer.of(geometry, noise, scale), scale is not None, sizes / np.median(sizes), excess
    )
    results = with_relative_noise(cube, noise).map("measure", photometer.measure, boxes, apertures)
    edge = Flag.SKY_EDGE * ((starts < 0) | (stops > cube.shape))[:, 1:].any(1)
    return [spectrum for spectrum, _ in results], edge + np.array([flag for _, flag in results], int)


@dataclass(frozen=True)
class _AperturePhotometer:
    photometer: Photometer
    has_flux: bool
    beam_areas: np.ndarray  # of each channel, over the median
    excess: np.ndarray | None

    def measure(self, read: ReadBox, box: Box, aperture: _Aperture) -> tuple[Spectrum, int]:
        photometer, noise = self.photometer, self.photometer.noise
        offsets = [np.arange(box.start[n], box.stop[n]) - aperture.centre[n - 1] for n in (1, 2)]
        circle = squared_distances(aperture.outline, *offsets) <= 1
        spread = squared_distances(noise.beam_covariance, *offsets)[circle]
        pixels, parts = 2 * np.pi * np.sqrt(np.linalg.det(noise.beam_covariance)), []
        sidelobes = np.zeros(len(spread))
        if self.excess is not None:
            where = np.array(np.meshgrid(*offsets, indexing="ij"))[:, circle] + len(self.excess) // 2
            sidelobes = ndimage.map_coordinates(self.excess, where) / pixels
        for slab in photometer.slabs(box):
            values, sigma = photometer.read(read, slab)
            sums = Sums.of(values, sigma, np.broadcast_to(circle, slab.shape), noise.sky_correlation)
            areas, good = self.beam_areas[slab.slices[0], None], np.isfinite(values + sigma)[:, circle]
            beam = np.exp(-0.5 * spread / areas) / (pixels * areas)
            shares = (beam * good).sum(1), beam.sum(1), good @ sidelobes
            parts.append([sums.spectrum, np.sqrt(sums.variance), *shares])
        flux, sigma, share, most, dirty = np.concatenate(parts, axis=1)
        held = np.minimum(share, 1) + dirty
        scale = photometer.typical / np.where(held > LEAST_SHARE * most, held, np.nan)
        if self.has_flux:
            scale *= photometer.scale[box.slices[0]] * (aperture.area if photometer.per_solid_angle else 1)
        _, rows, columns = noise.continuum.inside(box.start, box.shape)
        flag = (
            Flag.CONTINUUM * circle[rows, columns].any() + Flag.BLANKS * ((share < most) & (share > 0)).any()
        )
        return Spectrum(box.start[0], flux * scale, sigma * scale), int(flag)
