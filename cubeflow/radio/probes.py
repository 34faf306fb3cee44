"""The galaxies that are added to a radio cube, and how they appear in its catalogue."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.probes import Light, Probes, Ranges, Sources, log_uniform, values_at
from cubeflow.radio.noise.model import beam_pixels
from cubeflow.radio.simulate.beams import beam_response
from cubeflow.radio.simulate.discs import DiscLight, disc_reach
from cubeflow.radio.simulate.instrument import flux_limit
from cubeflow.radio.simulate.population import Population, as_columns, draw_galaxies, redshift_of

_THERMAL_W20 = 40  # km/s, of a disc that does not rotate
_HORNS_KMS = 250  # a search takes lines within twice this for the two horns of one
_LARGEST_PIXELS = 300


class Discs(Probes):
    """Rotating discs."""

    flux_unit = u.Jy * u.Hz

    @staticmethod
    def light_of(geometry: Geometry, sources: Sources, seed: int, population: Any) -> tuple[Light, Table]:
        _check_header(geometry)
        rng = np.random.default_rng(seed)
        truth, discs = draw_galaxies(geometry, as_columns(sources), (1, 1), population or Population(), rng)
        return _through_beam(geometry, discs), truth

    @staticmethod
    def check(geometry: Geometry, ranges: Ranges, population: Any) -> None:
        _check_header(geometry)
        if not isinstance(population, Population | None):
            raise CubeflowError(
                f"population {population!r} is for optical cubes; a radio cube takes a Population"
            )
        ranges.check(_LARGEST_PIXELS * _pixel(geometry))

    def __init__(
        self, run: Any, places: np.ndarray, ranges: Ranges, population: Any, rng: np.random.Generator
    ) -> None:
        self.geometry = geometry = Geometry.of(run.cube)
        count, (fluxes, widths, sizes) = len(places), ranges
        beam, pixel = beam_pixels(np.asarray(geometry.beam_covariance)), _pixel(geometry)
        self.excess = run.masks.peaks.meta.get("beam_excess")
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
        truth, self.discs = draw_galaxies(geometry, given, (1, 1), population or Population(), rng)
        if neighbours > 0.3:  # a Gaussian of this variance gives white noise that correlation
            self.discs["dispersion"] = np.sqrt(self.discs["dispersion"] ** 2 - 0.25 / np.log(neighbours))
        truth.rename_columns(["w20", "hi_size"], ["width", "size"])
        self.truth = truth["x", "y", "z", "freq", "flux", "width", "size", "inclination", "pa"]
        self.extent = disc_reach(self.discs) + np.array(
            [_HORNS_KMS / geometry.typical_channel_kms, beam, beam]
        )
        channels = np.array(truth["width"]) / abs(geometry.channel_kms(places[:, 0]))
        self.reach_channels, self.reach_pixels = channels / 2 + 2, np.hypot(self.discs["radius"], beam)

    def light(self, rows: np.ndarray) -> Light:
        return _through_beam(self.geometry, self.discs[rows], self.excess)

    @staticmethod
    def detections(run: Any) -> Table:
        catalog = run.catalog
        table = catalog["x", "y", "z", "reliability", "flux"]
        table["width"], table["size"] = catalog["w20"], catalog["hi_size"]
        return table

    @staticmethod
    def taken(run: Any, cut: float, places: np.ndarray) -> np.ndarray:
        return values_at(run.select(run.catalog["reliability"] >= cut).mask, places) > 0


def _check_header(geometry: Geometry) -> None:
    """Refuse a cube in which a galaxy of given flux and size cannot be drawn."""
    scale = flux_scale(geometry)
    if (
        scale is None
        or not scale.unit.is_equivalent(u.Jy * u.Hz)
        or geometry.beam_covariance is None
        or not geometry.rest_hz
    ):
        raise CubeflowError(f"sources cannot be added, since the header has {'; '.join(geometry.gaps)}")


def _through_beam(geometry: Geometry, discs: np.ndarray, excess: np.ndarray | None = None) -> Light:
    return DiscLight(discs, beam_response(np.asarray(geometry.beam_covariance), excess=excess))


def _pixel(geometry: Geometry) -> float:
    return float(np.sqrt(abs(np.linalg.det(np.asarray(geometry.arcsec_per_pixel)))))


def _fluxes(run: Any, geometry: Geometry, beam: float, smoothed: bool) -> tuple[float, float]:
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
