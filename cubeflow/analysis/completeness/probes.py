"""The sources that `inject` adds, and how they appear in a catalogue."""

from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.analysis.completeness.added import (
    Light,
    check_radio,
    disc_light,
    optical_scale,
    optical_scene,
    scene_light,
)
from cubeflow.analysis.completeness.placing import values_at
from cubeflow.analysis.scoring.line_score import REACH_ANGSTROM, REACH_ARCSEC
from cubeflow.analysis.scoring.pairing import pair
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX, flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.radio.noise.model import beam_pixels
from cubeflow.radio.simulate.discs import disc_reach
from cubeflow.radio.simulate.instrument import flux_limit
from cubeflow.radio.simulate.population import Population, draw_galaxies, redshift_of
from cubeflow.run.result import Result

Range = tuple[float, float] | None
_THERMAL_W20 = 40  # km/s, of a disc that does not rotate
_KINDS = ("line", "lya", "oii")
_LINE_LIMIT = 45  # a 5σ line's flux, over a voxel's noise × Å a plane × the seeing in pixels
_LARGEST_ARCSEC = 5
_HORNS_KMS = 250  # a search takes lines within twice this for the two horns of one
_LARGEST_PIXELS, _WIDEST_KMS = 300, 3000


def log_uniform(ends: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    """One value in each of `count` equal steps, shuffled."""
    return ends[0] * (ends[1] / ends[0]) ** ((rng.permutation(count) + rng.random(count)) / count)


class Discs:
    """Rotating discs. Each attribute has a row for each source.

    Attributes
    ----------
    truth : astropy.table.Table
    extent : array
        How far its light and its mask may spread, along (z, y, x).
    reach : array
        How far from it, along the spectrum and on the sky, a detection is taken to be it.
    """

    units = (u.Jy * u.Hz, u.km / u.s, u.arcsec)

    @staticmethod
    def check(geometry: Geometry, spans: tuple[Range, ...], model: Any) -> None:
        """Refuse now what would fail after the first search."""
        check_radio(geometry)
        if not isinstance(model, Population | None):
            raise CubeflowError(f"population {model!r} is for optical cubes; a radio cube takes a Population")
        _check_spans(spans, _LARGEST_PIXELS * _pixel(geometry))

    def __init__(
        self, run: Result, places: np.ndarray, spans: tuple[Range, ...], model: Any, rng: np.random.Generator
    ) -> None:
        self.geometry = geometry = Geometry.of(run.cube)
        count, (fluxes, widths, sizes) = len(places), spans
        beam, pixel = beam_pixels(np.asarray(geometry.beam_covariance)), _pixel(geometry)
        correlation = run.noise.spectral_correlation
        neighbours = float(np.clip(correlation[min(1, len(correlation) - 1)] - correlation[-1], 0, 0.95))
        if not geometry.is_hi:  # the relations of size and speed with mass are those of HI
            widths, sizes = widths or (60, 500), sizes or (0.5 * beam * pixel, 5 * beam * pixel)
        given = dict(zip("zyx", places.T, strict=True))
        given["flux"] = log_uniform(fluxes or _fluxes(run, geometry, beam, neighbours > 0.3), count, rng)
        if sizes:
            given["hi_size"] = log_uniform(sizes, count, rng)
        if widths:
            given["inclination"] = np.degrees(np.arccos(rng.uniform(0, 0.95, count)))
            spread = np.maximum(log_uniform(widths, count, rng) - _THERMAL_W20 / 2, 0)
            given["rotation"] = spread / 2 / np.sin(np.radians(given["inclination"]))
        truth, self.discs = draw_galaxies(geometry, given, (1, 1), model or Population(), rng)
        if neighbours > 0.3:  # a Gaussian of this variance gives white noise that correlation
            self.discs["dispersion"] = np.sqrt(self.discs["dispersion"] ** 2 - 0.25 / np.log(neighbours))
        truth.rename_columns(["w20", "hi_size"], ["width", "size"])
        self.truth = truth["x", "y", "z", "freq", "flux", "width", "size", "inclination", "pa"]
        self.extent = disc_reach(self.discs) + np.array(
            [_HORNS_KMS / geometry.typical_channel_kms, beam, beam]
        )
        channels = np.array(truth["width"]) / abs(geometry.channel_kms(places[:, 0]))
        self.reach = np.c_[channels / 2 + 2, np.hypot(self.discs["radius"], beam)]

    def light(self, rows: np.ndarray) -> Light:
        """Of some of the sources."""
        return disc_light(self.geometry, self.discs[rows])

    @staticmethod
    def detections(run: Result) -> Table:
        """With `x y z reliability flux width size`."""
        catalog = run.catalog
        table = catalog["x", "y", "z", "reliability", "flux"]
        table["width"], table["size"] = catalog["w20"], catalog["hi_size"]
        return table

    @staticmethod
    def taken(run: Result, cut: float, places: np.ndarray) -> np.ndarray:
        """Whether each (z, y, x) lies on a detection that is at least this reliable."""
        return values_at(run.select(run.catalog["reliability"] >= cut).mask, places) > 0


def _pixel(geometry: Geometry) -> float:
    return float(np.sqrt(abs(np.linalg.det(np.asarray(geometry.arcsec_per_pixel)))))


def _fluxes(run: Result, geometry: Geometry, beam: float, smoothed: bool) -> tuple[float, float]:
    """From well below the limit that the noise implies to well above it."""
    middle = geometry.shape[0] // 2
    channel = abs(float(np.diff(geometry.frequency([middle, middle + 1]))[0]))
    per_beam = u.Quantity(flux_scale(geometry)).value[middle] * 2 * np.pi * (beam / FWHM) ** 2 / channel
    rms = np.nanmedian(run.noise.channel) * per_beam  # in Jy/beam
    if geometry.is_hi:
        limit = flux_limit(
            rms, beam * _pixel(geometry), channel, float(redshift_of(geometry, np.array(middle))), smoothed
        )
    else:
        limit = 8 * rms * channel * np.sqrt(max(170 / geometry.typical_channel_kms, 1) * (1 + smoothed))
    return 0.3 * limit, 6 * limit


class Lines:
    """Emission lines of sources without continuum. The attributes and methods are those of `Discs`."""

    units = (LINE_FLUX, u.km / u.s, u.arcsec)

    @staticmethod
    def check(geometry: Geometry, spans: tuple[Range, ...], model: Any) -> None:
        optical_scale(geometry)
        if model not in (None, *_KINDS):
            raise CubeflowError(f"population must be one of {', '.join(_KINDS)} for an optical cube")
        _check_spans(spans, _LARGEST_ARCSEC)

    def __init__(
        self, run: Result, places: np.ndarray, spans: tuple[Range, ...], model: Any, rng: np.random.Generator
    ) -> None:
        geometry, noise, count, (fluxes, widths, sizes) = Geometry.of(run.cube), run.noise, len(places), spans
        kind, self.scale, seeing = model or "line", optical_scale(geometry), noise.moffat(places[:, 0])[0]
        if kind == "line":
            widths, sizes = widths or (150, 500), sizes or (0.03, 0.5)
        limit = (
            _LINE_LIMIT * np.median(noise.sigma * abs(noise.sampling.step) / self.scale) * np.median(seeing)
        )
        given = dict(zip("zyx", places.T, strict=True))
        given["flux"] = log_uniform(fluxes or (0.3 * limit, 6 * limit), count, rng)
        given["magnitude"] = np.full(count, np.inf)
        if sizes:
            given["size"] = log_uniform(sizes, count, rng)
        if widths:
            own = (
                log_uniform(widths, count, rng) ** 2
                - noise.sampling.at(noise.sampling.lsf_kms, places[:, 0]) ** 2
            )
            given["dispersion"] = np.sqrt(np.maximum(own, 0)) / FWHM
        sources = [dict(zip(given, row, strict=True), kind=kind) for row in zip(*given.values(), strict=True)]
        self.scene = optical_scene(geometry, noise.seeing, sources, int(rng.integers(2**32)))
        main = [
            min(lines, key=lambda line: abs(line.z - z))
            for lines, z in zip(self.scene.lines, places[:, 0], strict=True)
        ]
        self.scene.lines = [[line] for line in main]  # a galaxy's other lines would be found for it
        planes = np.array([self.scene.fwhm(at, line) for at, line in enumerate(main)])
        self.truth = Table({axis: given[axis] for axis in "xyz"})
        self.truth["wavelength"] = geometry.wavelength(places[:, 0]) * u.AA
        self.truth["flux"] = given["flux"] * LINE_FLUX
        self.truth["width"] = planes * abs(geometry.channel_kms(places[:, 0])) * u.km / u.s
        self.truth["size"] = [body.size for body in self.scene.bodies] * u.arcsec
        pixel, step = noise.sampling.pixel, self.scene.spectrograph.step
        self.reach = np.c_[np.maximum(planes, REACH_ANGSTROM / step), np.full(count, REACH_ARCSEC / pixel)]
        # Lines on one line of sight would be taken for one object's, and would guide each other.
        across = (
            seeing
            + 2 * np.array([max(body.size, body.halo * body.halo_size) for body in self.scene.bodies]) / pixel
        )
        self.extent = np.c_[np.full(count, len(run.cube)), across, across]

    def light(self, rows: np.ndarray) -> Light:
        return partial(scene_light, self.scene.only(rows), self.scale)

    @staticmethod
    def detections(run: Result) -> Table:
        assert run.lines is not None
        table = run.lines["x", "y", "z", "reliability", "flux"]
        table["width"] = C_KMS * run.lines["fwhm"].data / run.lines["wavelength"].data
        table["size"] = np.ma.masked_all(len(table))
        return table

    @staticmethod
    def taken(run: Result, cut: float, places: np.ndarray) -> np.ndarray:
        assert run.lines is not None
        lines, sampling = run.lines[run.lines["reliability"] >= cut], run.noise.sampling
        along = np.fmax(column(lines, "fwhm"), REACH_ANGSTROM) / np.median(abs(sampling.step))
        centres = np.column_stack([column(lines, axis) for axis in "zyx"])
        return pair(places, centres, np.array(REACH_ARCSEC / sampling.pixel), along)[1]


def _check_spans(spans: tuple[Range, ...], largest: float) -> None:
    for name, ends, most in (("width", spans[1], _WIDEST_KMS), ("size", spans[2], largest)):
        if ends and ends[1] > most:
            raise CubeflowError(f"{name}_range must end below {most:.4g}")
