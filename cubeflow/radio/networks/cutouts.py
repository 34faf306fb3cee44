"""What the networks see of a peak: the same picture whatever the telescope.

A cutout is the cube filtered by beam / noise power, in units of its noise, on a grid of beams and
km/s that is turned to the beam's major axis. What the picture cannot show is given as features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.flux import SURFACE_DENSITY, flux_scale, mass_per_flux
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.correlation import centred_transform, sky_power
from cubeflow.core.numerics.filters import correlate, fwhm_axes
from cubeflow.detection.sky_filters import SkyFilters
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.matched.grid import Grid, search_factors
from cubeflow.radio.networks.interface import COARSE, FEATURES, FINE, Lattice
from cubeflow.radio.networks.resample import resample, spectral_bins
from cubeflow.radio.noise.model import Noise, beam_pixels

_BRIGHT = 6.0  # stronger peaks are scaled down to this, as if the noise were lower
_PLANE_KMS = 16
_SEEN = [FEATURES.index(name) for name in ("neighbours", "is_hi", "density", "mass")]  # from the cutout
_GROUP = (256, 96, 96)  # cells; the peaks within one go through a network together


class Cutouts(NamedTuple):
    """The networks' inputs for n peaks, and the flux that a cutout value of 1 stands for."""

    fine: np.ndarray  # (n, 2, z, y, x): the signal-to-noise ratio, and the relative sensitivity
    coarse: np.ndarray
    features: np.ndarray  # (n, FEATURES)
    flux_unit: np.ndarray  # in the cube's unit × voxels


class _Peaks(NamedTuple):
    """What is known of n peaks before their cutouts are read, for a spectral response of 1."""

    places: np.ndarray  # (n, 3): z, y, x
    dimming: np.ndarray  # the factor by which each cutout is scaled down
    flux_unit: np.ndarray
    density: np.ndarray  # these two are the features of the same name
    mass: np.ndarray
    features: np.ndarray


@dataclass(frozen=True)
class CutoutSampler:
    """Takes the cutouts of one cube."""

    grid: Grid
    filters: SkyFilters
    to_pixels: np.ndarray  # from a cutout's (y, x) in beams to the cube's (y, x) in pixels
    to_sky: np.ndarray  # from a cutout's (y, x) in beams to (east, north) in arcsec
    channel_kms: np.ndarray  # positive if redshift rises with z
    flux_scale: np.ndarray
    redshift: np.ndarray  # NaN unless fluxes are those of HI
    point_response: float  # the filtered signal-to-noise ratio of a point source whose plane sums to 1σ
    telescope: tuple[float, ...]  # the logs of the beam's axis ratio, and of `_responses` over the first

    @classmethod
    def of(cls, geometry: Geometry, noise: Noise) -> Self:
        """For a cube that `unsuitable` has passed."""
        sky = search_factors(geometry, noise, None)[1]
        grid = Grid.of(noise, (max(round(_PLANE_KMS / geometry.typical_channel_kms), 1), sky, sky))
        filters, z = SkyFilters.design(grid.covariance, grid.beam), np.arange(geometry.shape[0])
        major, minor, angle = np.median(np.asarray(geometry.beams), axis=0)
        sin, cos = np.sin(np.radians(angle)), np.cos(np.radians(angle))
        to_sky = np.sqrt(major * minor) * np.array([[sin, -cos], [cos, sin]])
        to_pixels = (np.linalg.inv(np.asarray(geometry.arcsec_per_pixel)) @ to_sky)[::-1]
        scale = flux_scale(geometry)
        is_hi = geometry.is_hi and scale is not None and scale.unit == u.Jy * u.Hz
        redshift = 1 / geometry.frequency_ratio(z) - 1 if is_hi else z * np.nan
        responses = _responses(grid, filters)
        telescope = (np.log(major / minor), *np.log(responses[1:] / responses[0]))
        scales = z * np.nan if scale is None else scale.value
        steps = geometry.channel_kms(z)
        return cls(grid, filters, to_pixels, to_sky, steps, scales, redshift, responses[0], telescope)

    @property
    def beam_arcsec(self) -> float:
        return float(np.hypot(*self.to_sky[0]))

    def apply(
        self,
        label: str,
        cube: Any,
        noise: Noise,
        peaks: Table,
        function: Callable[[Cutouts], Any],
        coarse: bool,
    ) -> tuple[list[Any], np.ndarray]:
        """`function` of the cutouts of groups of peaks, in the tasks. Also gives the order of the rows."""
        known = self._describe(noise, peaks)
        corners = self._corners(known.places, COARSE if coarse else FINE)
        coarse_places = known.places // (np.array(_GROUP) * self.grid.factors)
        _, cells = np.unique(coarse_places, axis=0, return_inverse=True)
        order = np.argsort(cells, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(cells))[:-1])
        boxes = [Box.of(corners[members, 0].min(0), corners[members, 1].max(0)) for members in groups]
        items = [(corners[members], _Peaks._make(column[members] for column in known)) for members in groups]
        take = partial(self._take, function, coarse)
        return self.grid.voxels(cube, noise).map(label, take, boxes, items), order

    def _corners(self, places: np.ndarray, lattice: Lattice) -> np.ndarray:
        """The cells that each cutout draws on, shape (n, 2, 3)."""
        sky = abs(self.to_pixels).sum(1) * lattice.beams * (lattice.shape[1] - 1) / 2 / self.grid.factors[1]
        halo = self.filters.rows.shape[1] // 2 + (lattice is COARSE) * (len(self.filters.cascade[1]) // 2)
        channels = lattice.kms * lattice.shape[0] / 2 / abs(self.channel_kms[places[:, 0].astype(int)])
        sky = np.broadcast_to(sky + 2 + halo, (len(places), 2))
        reach = np.column_stack([channels / self.grid.factors[0] + 1, sky])
        centre = (places + 0.5) / self.grid.factors - 0.5
        return np.clip(
            np.stack([np.floor(centre - reach), np.floor(centre + reach) + 1], 1), 0, self.grid.shape
        ).astype(int)

    def _take(
        self,
        function: Callable[[Cutouts], Any],
        coarse: bool,
        read: ReadBox,
        box: Box,
        group: tuple[np.ndarray, _Peaks],
    ) -> Any:
        corners, peaks = group
        reads = [(box, peaks.places)]
        if box.size > np.diff(corners, axis=1).prod(-1).sum():  # only crowded peaks share a read
            reads = [(Box.of(*own), place[None]) for own, place in zip(corners, peaks.places, strict=True)]
        parts = [self._pictures(read(own), own, places, coarse) for own, places in reads]
        fine, gains, neighbours, wide = map(np.concatenate, zip(*parts, strict=True))
        for pictures in (fine, wide)[: 1 + coarse]:
            pictures[:, 0] = np.clip(pictures[:, 0] / peaks.dimming[:, None, None, None], -10, 10)
        density, mass = peaks.density - np.log(gains) / 2, peaks.mass - np.log10(gains)
        is_hi = (density > -3) & (density < 0.8) & (mass > -2.2) & (mass < 1.8)  # the range of the training
        features = peaks.features.astype("float32")
        features[:, _SEEN] = np.transpose([3 * neighbours, is_hi, *np.where(is_hi, [density, mass], 0)])
        return function(Cutouts(fine, wide, features, peaks.flux_unit / gains))

    def _pictures(self, cells: np.ndarray, box: Box, places: np.ndarray, coarse: bool) -> tuple[Any, ...]:
        """What `_sample` gives on the fine lattice, and the pictures on the coarse one."""
        good = cells != 0
        cells = correlate(cells, self.filters.rows / self.filters.sigma[0], self.filters.columns, out=cells)
        fine = self._sample(cells, good, box, places, FINE)
        if not coarse:
            return *fine, np.zeros((len(places), 0), "float32")
        taps = self.filters.cascade[1]
        cells = correlate(cells, 1.5 * taps, taps, out=cells)
        return *fine, self._sample(cells, good, box, places, COARSE)[0]

    def _describe(self, noise: Noise, peaks: Table) -> _Peaks:
        z, y, x, snr, size, width = (np.asarray(peaks[n], float) for n in (*"zyx", "snr", "size", "width"))
        plane = z.astype(int)
        dimming, step = np.maximum(snr / _BRIGHT, 1), abs(self.channel_kms[plane])
        flux_unit = dimming * _local_sigma(noise, peaks) / self.point_response
        flux = flux_unit * self.flux_scale[plane]
        redshift = np.where(self.redshift[plane] > 0.002, self.redshift[plane], np.nan)
        density = np.log(SURFACE_DENSITY * (1 + redshift) ** 4 * flux / self.beam_arcsec**2) / 2
        mass = np.log10(flux * mass_per_flux(redshift)) - 8.3
        features = {
            "snr": snr / dimming - 5,
            "dimming": np.log(dimming),
            "size": np.log(size / self.grid.factors[1] / beam_pixels(self.grid.beam)),
            "width": np.log(width * step / 150),
            "channel": np.log(np.maximum(step * self.grid.factors[0], 12) / 24),
            "beam_ratio": 2 * self.telescope[0],
            **{f"response_{n}": 3 * (value + 0.4 * n) for n, value in enumerate(self.telescope[1:], 1)},
        }
        known = (0 if at in _SEEN else features[name] for at, name in enumerate(FEATURES))
        columns = np.column_stack(np.broadcast_arrays(*known))
        return _Peaks(np.column_stack([z, y, x]), dimming, flux_unit, density, mass, columns)

    def _sample(
        self, cells: np.ndarray, good: np.ndarray, box: Box, centres: np.ndarray, lattice: Lattice
    ) -> tuple[np.ndarray, ...]:
        """The pictures, with redshift rising along z; their response to flux; their planes' correlation."""
        count, side, _ = lattice.shape
        grid, offsets = self.grid, lattice.beams * (np.indices((side, side)).reshape(2, -1) - (side - 1) / 2)
        offsets = self.to_pixels @ offsets
        pictures = np.empty((len(centres), 2, count, side**2), "float32")
        responses, neighbours = np.empty((2, len(centres)))
        for at, (z, y, x) in enumerate(centres):
            width = lattice.kms / abs(self.channel_kms[int(z)])
            first, bins, gains, neighbours[at] = spectral_bins(
                z, width, count, grid.factors[0], grid.weights, grid.spectral_correlation
            )
            # The centre may lie in flagged channels, and must not make the unit of flux infinite.
            responses[at] = max(gains[count // 2 - 3 : count // 2 + 3].max(), gains.max() / 4, 1e-9)
            rows, columns = (offsets + np.array([[y], [x]]) + 0.5) / grid.factors[1] - 0.5
            rows, columns, sensitivity = rows - box.start[1], columns - box.start[2], gains / responses[at]
            resample(
                cells, good, rows, columns, first - box.start[0], bins, sensitivity.clip(max=2), pictures[at]
            )
        pictures = pictures[:, :, :: int(np.sign(self.channel_kms[0]))]
        return np.ascontiguousarray(pictures).reshape(len(centres), 2, *lattice.shape), responses, neighbours


def unsuitable(geometry: Geometry) -> str | None:
    """Why a cube lies outside what the networks were trained on, or None if it does not."""
    if geometry.beam_covariance is None or not geometry.spectral_type:
        return "the beam or the spectral axis is unknown"
    minor, major = fwhm_axes(geometry.beam_covariance)
    limits = {
        "the beam is under 1.5 pixels wide": minor < 1.5,
        "the beam is over three times as long as it is wide": major > 3 * minor,
        "the channels are over 60 km/s wide": geometry.typical_channel_kms > 60,
        "the band is under 200 km/s wide": geometry.typical_channel_kms * geometry.shape[0] < 200,
    }
    return next((reason for reason, applies in limits.items() if applies), None)


def _responses(grid: Grid, filters: SkyFilters) -> np.ndarray:
    """The signal-to-noise ratio of unit flux in a point source, and in sources of 1.4, 2 and 4 beams."""
    shape = (96, 96)
    first, power = (
        centred_transform(filters.rows.T @ filters.columns, shape),
        sky_power(grid.covariance, shape),
    )
    k = 2 * np.pi * np.stack(np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"), -1)
    beam = np.exp(-0.5 * ((k @ grid.beam) * k).sum(-1))
    extra = np.array([0, 1, 3, 15])[:, None, None] * np.sqrt(np.linalg.det(grid.beam))
    smoothing = np.exp(-0.5 * extra * (k**2).sum(-1))
    return (first * beam * smoothing**2).mean((1, 2)) / np.sqrt(
        ((first * smoothing) ** 2 * power).mean((1, 2))
    )


def _local_sigma(noise: Noise, peaks: Table) -> np.ndarray:
    """σ at each peak, for a channel of typical noise."""
    places = np.column_stack([np.round(peaks[axis]) for axis in "zyx"]).astype(int)
    cells = np.minimum(places // noise.cell, np.subtract(noise.field.shape, 1))
    sigma = np.nanmedian(noise.channel) * noise.field[*cells.T]
    if noise.relative is None:
        return sigma
    boxes = [Box.of(place, place + 1).grow((2, 1, 1)).clip(Box.whole(noise.shape)) for place in places]
    return sigma * Voxels.of(noise.relative.data).map("weights", _typical, boxes)


def _typical(read: ReadBox, box: Box, _: None) -> float:
    values = read(box)
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else np.nan
