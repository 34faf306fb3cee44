"""The sources that `inject` adds to a radio cube, and how they appear in a catalogue."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.kernels.filters import FWHM
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.model.noise import beam_pixels
from cubeflow.pipelines.result import Result
from cubeflow.simulate.added import Light, check_radio, disc_light
from cubeflow.simulate.instrument import flux_limit
from cubeflow.simulate.population import Population, draw_galaxies, redshift_of
from cubeflow.simulate.sky import disc_reach

Range = tuple[float, float] | None
_THERMAL_W20 = 40  # km/s, of a disc that does not rotate
_HORNS_KMS = 250  # a search takes lines within twice this for the two horns of one
_LARGEST_PIXELS, _WIDEST_KMS = 300, 3000


def log_uniform(ends: tuple[float, float], count: int, rng: np.random.Generator) -> np.ndarray:
    """One value in each of `count` equal steps, shuffled."""
    return ends[0] * (ends[1] / ends[0]) ** ((rng.permutation(count) + rng.random(count)) / count)


class Discs:
    """Rotating discs. Each of these attributes has a row for each source, with axes (z, y, x).

    Attributes
    ----------
    truth : astropy.table.Table
    extent : array
        How far its light and its mask may spread.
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
        for name, ends, most in (
            ("width", spans[1], _WIDEST_KMS),
            ("size", spans[2], _LARGEST_PIXELS * _pixel(geometry)),
        ):
            if ends and ends[1] > most:
                raise CubeflowError(f"{name}_range must end below {most:.4g}")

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
        """With `x y z reliability flux width size`, and the half sizes `dz dy dx` of what each covers."""
        catalog = run.catalog
        table = catalog["x", "y", "z", "reliability", "flux"]
        table["width"], table["size"] = catalog["w20"], catalog["hi_size"]
        for axis in "zyx":
            table[f"d{axis}"] = np.maximum(
                catalog[f"{axis}_max"] - catalog[axis], catalog[axis] - catalog[f"{axis}_min"]
            )
        return table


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
