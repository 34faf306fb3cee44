"""Galaxies: how many, how bright, how large and how irregular."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import flux_scale, luminosity_distance, mass_per_flux
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM, fwhm_axes
from cubeflow.core.numerics.moments import line_widths
from cubeflow.core.numerics.render import DISC, disc_spectra
from cubeflow.radio.simulate.faults import log_uniform

MOST_SOURCES = 2_000_000
_NARROWEST_KMS = 20  # the FWHM of a Gaussian line
_UNITS = {"flux": u.Jy * u.Hz, "hi_size": u.arcsec, "inclination": u.deg, "pa": u.deg}
_UNITS |= dict.fromkeys(("rotation", "dispersion"), u.km / u.s)
_KNEE, _DENSITY, _FAINT_SLOPE = 10**9.94, 4.5e-3, -1.25  # the HI mass function, in M☉ and Mpc⁻³


@dataclass(frozen=True)
class Population:
    """Scaling relations with the HI mass M, in units of 10^9.5 M☉.

    Attributes
    ----------
    size, size_slope, size_scatter : float
        The HI diameter is size × M^size_slope kpc, with this scatter in dex.
    rotation, rotation_slope, rotation_scatter : float
        Likewise for the rotation speed in km/s.
    irregularity : float
        0 gives smooth, thin discs of one profile. 1 gives the variety of real ones: profiles, rotation
        curves, holes, warps, lopsidedness, arms and clumps.
    pairs : float
        The share of galaxies that lie in a close pair.
    gaussian, widest : float
        The share whose line is Gaussian, and the largest FWHM of such a line in km/s.
    absorbers : float
        The share that are absorption lines.
    """

    size: float = 40.7
    size_slope: float = 0.48
    size_scatter: float = 0.12
    rotation: float = 145.0
    rotation_slope: float = 0.22
    rotation_scatter: float = 0.16
    irregularity: float = 1.0
    pairs: float = 0.0
    gaussian: float = 0.0
    widest: float = 2000.0
    absorbers: float = 0.0

    def __post_init__(self) -> None:
        for name in ("pairs", "gaussian", "absorbers"):
            if not 0 <= getattr(self, name) <= 1:
                raise CubeflowError(f"{name} is a share from 0 to 1, not {getattr(self, name)}")
        if not _NARROWEST_KMS <= self.widest <= 10_000:
            raise CubeflowError(f"widest must be from {_NARROWEST_KMS} to 10,000 km/s, not {self.widest}")


def flux_of_mass(mass: Any, redshift: Any) -> Any:
    """In Jy Hz."""
    return mass / mass_per_flux(redshift)


def typical_size(mass: Any, redshift: Any, population: Population = Population()) -> Any:
    """The HI diameter in arcsec."""
    kpc = population.size * (mass / 10**9.5) ** population.size_slope
    return np.degrees(kpc / 1000 / luminosity_distance(redshift) * (1 + redshift) ** 2) * 3600


def redshift_of(geometry: Geometry, z: np.ndarray) -> np.ndarray:
    """Of the line in these channels, and no less than that of the nearest galaxies."""
    return np.maximum(1 / geometry.frequency_ratio(z) - 1, 1e-3)


def sky_sources(geometry: Geometry, faintest: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """`x y z flux` of the galaxies above `faintest` Jy Hz that the mass function puts in a cube."""
    channels, rows, columns = geometry.shape
    redshift = redshift_of(geometry, np.arange(channels + 1) - 0.5)
    area = rows * columns * abs(np.linalg.det(np.radians(np.asarray(geometry.arcsec_per_pixel) / 3600)))
    volumes = area * abs(np.diff((luminosity_distance(redshift) / (1 + redshift)) ** 3)) / 3
    step = 0.05
    masses = 10 ** np.arange(6, 11.2, step)
    density = np.log(10) * step * _DENSITY * (masses / _KNEE) ** (_FAINT_SLOPE + 1) * np.exp(-masses / _KNEE)
    expected = volumes[:, None] * density * (flux_of_mass(masses * 10**step, redshift[1:, None]) > faintest)
    if expected.sum() > MOST_SOURCES:
        raise CubeflowError(f"this cube would hold over {MOST_SOURCES:,} galaxies: raise the least flux")
    z, mass = np.divmod(np.repeat(np.arange(expected.size), rng.poisson(expected.ravel())), len(masses))
    flux = flux_of_mass(masses[mass] * 10 ** rng.uniform(0, step, len(z)), redshift[1:][z])
    x, y, dz = rng.random((3, len(z))) * np.array([[columns], [rows], [1]]) - 0.5
    return {
        name: values[flux > faintest] for name, values in {"x": x, "y": y, "z": z + dz, "flux": flux}.items()
    }


def as_columns(sources: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """From one mapping for each source to columns, with NaN for what is left to be drawn."""
    names = {"x", "y", "z", *_UNITS}
    if unknown := {key for source in sources for key in source} - names:
        raise CubeflowError(f"sources take x, y, z, {', '.join(_UNITS)}, not {sorted(unknown)}")
    return {name: np.array([source.get(name, np.nan) for source in sources], float) for name in names}


def draw_galaxies(
    geometry: Geometry,
    given: Mapping[str, np.ndarray],
    flux_range: tuple[float, float],
    population: Population,
    rng: np.random.Generator,
) -> tuple[Table, np.ndarray]:
    """Complete the given columns. Gives the truth table, and the discs in pixels and channels."""
    truth, count = Table(), len(given["x"])

    def fill(name: str, drawn: np.ndarray) -> np.ndarray:
        values = np.where(np.isnan(given.get(name, np.nan)), drawn, given.get(name, np.nan))
        truth[name] = values * _UNITS.get(name, 1)
        return values

    x, y, z = (
        fill(name, rng.uniform(0.08, 0.92, count) * n)
        for name, n in zip("xyz", geometry.shape[::-1], strict=True)
    )
    kinds = rng.spawn(1)[0]  # a stream of its own, so that these shares change no other galaxy
    flux = rng.uniform(flux_range[1] ** -1.5, flux_range[0] ** -1.5, count) ** (-1 / 1.5)
    flux = fill("flux", np.where(kinds.random(count) < population.absorbers, -flux, flux))
    gaussian = (kinds.random(count) < population.gaussian) | (flux < 0)
    fwhm = log_uniform(kinds, _NARROWEST_KMS, population.widest, count)
    fwhm = np.where(flux < 0, log_uniform(kinds, 8, 300, count), fwhm)
    emitters = kinds.permutation(np.flatnonzero(flux > 0))
    hosts, companions = emitters[: int(population.pairs * len(emitters)) // 2 * 2].reshape(2, -1)
    offsets = kinds.normal(0, 150, len(hosts)) / geometry.typical_channel_kms
    truth["z"][companions] = z[companions] = np.clip(z[hosts] + offsets, 0, geometry.shape[0] - 1)
    redshift = redshift_of(geometry, z)
    mass = abs(flux) * mass_per_flux(redshift)
    size = typical_size(mass, redshift, population) * 10 ** rng.normal(0, population.size_scatter, count)
    size = fill("hi_size", size * (flux > 0))
    if population.pairs:
        places = _beside(geometry, np.array([y, x])[:, hosts], (size[hosts] + size[companions]) / 2, kinds)
        y[companions], x[companions] = places
        truth["y"], truth["x"], truth["pair"] = y, x, np.full(count, -1)
        truth["pair"][hosts] = truth["pair"][companions] = np.arange(len(hosts))
    rotation = population.rotation * (mass / 10**9.5) ** population.rotation_slope
    rotation = np.minimum(rotation * 10 ** rng.normal(0, population.rotation_scatter, count), 420)
    rotation = fill(
        "rotation", np.where(gaussian, fwhm * kinds.uniform(0, 0.3, count) * (flux > 0), rotation)
    )
    inclination = fill("inclination", np.degrees(np.arccos(rng.uniform(0, 1, count))))
    pa = fill("pa", rng.uniform(0, 360, count))
    truth["ra"], truth["dec"] = geometry.wcs.celestial.wcs_pix2world(x, y, 0) * u.deg
    truth["freq"] = geometry.frequency(z) * u.Hz

    discs, step = _shapes(count, population.irregularity, rng), geometry.channel_kms(z)
    discs["z"], discs["y"], discs["x"] = z, y, x
    discs["total"] = flux / np.interp(z, np.arange(geometry.shape[0]), u.Quantity(flux_scale(geometry)).value)
    to_pixels = np.linalg.inv(np.asarray(geometry.arcsec_per_pixel))
    across, up = to_pixels @ [np.sin(np.radians(pa)), np.cos(np.radians(pa))]
    discs["radius"] = size / 2 * np.hypot(across, up)
    dispersion = fill("dispersion", np.where(gaussian, fwhm / FWHM, discs["dispersion"]))
    if not (dispersion > 0).all():
        raise CubeflowError("a source's dispersion must be positive")
    discs["speed"], discs["dispersion"] = rotation / step, dispersion / abs(step)
    discs["inclination"], discs["pa"] = np.radians(inclination), np.arctan2(-across, up)
    truth["w20"] = np.zeros(count) * u.km / u.s
    for at in range(0, count, 4096):
        spectra, spacing = disc_spectra(discs[at : at + 4096], 192)
        truth["w20"][at : at + 4096] = line_widths(abs(spectra), 0, 0.2) * spacing * abs(step[at : at + 4096])
    return truth, discs


def _beside(geometry: Geometry, hosts: np.ndarray, radii: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Companions' (y, x), from overlapping to twice the summed `radii` (arcsec) away, and over a beam."""
    pixel = np.sqrt(abs(np.linalg.det(np.asarray(geometry.arcsec_per_pixel))))
    least = 1.2 * fwhm_axes(np.asarray(geometry.beam_covariance))[1]
    distance = np.hypot(radii / pixel * rng.uniform(0.6, 2, len(radii)), least)
    angle, shape = rng.uniform(0, 2 * np.pi, len(radii)), np.array(geometry.shape[1:])[:, None]
    steps = distance * [np.sin(angle), np.cos(angle)]
    return hosts + np.where((hosts + steps >= 0) & (hosts + steps <= shape - 1), steps, -steps)


def _shapes(count: int, irregularity: float, rng: np.random.Generator) -> np.ndarray:
    """The parameters that no catalogue lists, with the dispersion in km/s."""
    discs = np.zeros(count, DISC)

    def vary(typical: float, low: float, high: float) -> np.ndarray:
        return typical + irregularity * (rng.uniform(low, high, count) - typical)

    def some(chance: float, scale: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        return irregularity * scale * (rng.random(count) < chance) * rng.normal(size=(*shape, count))

    discs["dispersion"], discs["rise"] = vary(9, 7, 15), np.exp(vary(np.log(0.15), np.log(0.04), np.log(0.6)))
    discs["peak"], discs["contrast"], discs["tail"] = (
        vary(0.39, 0, 0.55),
        vary(1.52, 1.2, 2.6),
        vary(2, 1.1, 2.6),
    )
    discs["hole"], discs["thickness"] = abs(some(0.4, 0.2)), vary(0, 0.02, 0.12)
    discs["warp"] = some(0.5, 0.2, (2,)).T
    turns = rng.uniform(0, 2 * np.pi, (8, count))
    discs["lopsided"] = np.column_stack([some(0.9, 0.3), some(0.6, 0.06), turns[0]])
    discs["arms"] = np.column_stack([some(0.7, 0.35), rng.normal(0, 8, count), turns[1]])
    discs["clumps"] = np.stack([some(0.9, 0.2, (6,)), *rng.normal(0, 6, (2, 6, count)), turns[2:]]).T
    return discs
