"""The stars and galaxies of an optical field: how many there are, and what is drawn for each kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cubeflow.core.boxes import Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.line_list import REST
from cubeflow.optical.simulate.spectrograph import Spectrograph

MOST_BODIES = 200_000
DENSITIES = {"lya": 320, "oii": 90, "galaxy": 90, "passive": 8, "star": 6, "line": 0}  # per arcmin²
_REDSHIFTS = {"lya": (2.9, 6.65), "oii": (0.28, 1.5), "passive": (0.2, 1.2)}


@dataclass(frozen=True)
class Body:
    """A star or a galaxy.

    Attributes
    ----------
    kind : str
        "lya", "oii", "galaxy", "passive", "star", or "line": one Gaussian line of a point source.
    x, y : float
        In pixels.
    redshift : float
        That of a "line" is as if it were Lyα.
    flux : float
        Of the main line, in 10⁻²⁰ erg/s/cm²: Lyα for "lya" and "line", and otherwise the [OII] doublet.
    magnitude : float
        AB, of the continuum at 7000 Å; infinite for none.
    size, sersic, axis_ratio, pa : float
        The half-light radius in arcsec, the Sérsic index, minor over major axis, and degrees east of north.
    rotation, dispersion : float
        Along the line of sight, in km/s.
    skew : float
        The shape parameter of Lyα's skew-normal profile.
    halo, halo_size : float
        The share of Lyα in an exponential halo, and its half-light radius in arcsec.
    temperature : float
        In K, of the star or of the stars that give most of the light.
    metallicity, balmer, doublet : float
        From 0 to 1, raises [NII] and lowers [OIII]; Hα over [OII]; and 3729 over 3726.
    """

    kind: str
    x: float
    y: float
    redshift: float = 0.0
    flux: float = 0.0
    magnitude: float = np.inf
    size: float = 0.0
    sersic: float = 1.0
    axis_ratio: float = 1.0
    pa: float = 0.0
    rotation: float = 0.0
    dispersion: float = 0.0
    skew: float = 0.0
    halo: float = 0.0
    halo_size: float = 0.0
    temperature: float = 10_000.0
    metallicity: float = 0.5
    balmer: float = 1.0
    doublet: float = 1.3

    @property
    def main_line(self) -> float:
        """The rest wavelength, in vacuum."""
        return float(np.mean(REST["Lyalpha" if self.kind in ("lya", "line") else "[OII]3727"]))


_LIMITS = {"redshift": (-0.01, 10), "flux": (0, 1e15), "magnitude": (0, np.inf), "sersic": (0.3, 8)}
_LIMITS |= {"axis_ratio": (0.05, 1), "temperature": (2000, 1e5), "balmer": (0, 100), "doublet": (0, 100)}
_LIMITS |= {"size": (0, 30), "halo_size": (0, 30), "halo": (0, 1), "metallicity": (0, 1)}
_LIMITS |= {"rotation": (0, 5000), "dispersion": (0, 5000)}


def deep_field(shape: Triple, spectrograph: Spectrograph, densities: Mapping[str, float], rng: Any) -> list:
    """The kinds and places of what lies in a field."""
    area = shape[1] * shape[2] * (spectrograph.pixel / 60) ** 2
    if set(densities) - set(DENSITIES) or not all(
        isinstance(n, int | float) and n >= 0 for n in densities.values()
    ):
        raise CubeflowError(f"densities are positive numbers for any of {', '.join(DENSITIES)}")
    expected = {kind: area * density for kind, density in {**DENSITIES, **densities}.items()}
    if sum(expected.values()) > MOST_BODIES:
        raise CubeflowError(f"this field would hold over {MOST_BODIES:,} objects")
    return [
        {"kind": kind, "x": rng.random() * shape[2] - 0.5, "y": rng.random() * shape[1] - 0.5}
        for kind, count in expected.items()
        for _ in range(rng.poisson(count))
    ]


def draw_bodies(
    sources: Sequence[Mapping[str, Any]], shape: Triple, spectrograph: Spectrograph, seed: int, inside: bool
) -> list[Body]:
    """Draw what the sources leave open. With `inside`, an emitter's main line falls within the band."""
    if len(sources) > MOST_BODIES:
        raise CubeflowError(f"a field holds at most {MOST_BODIES:,} objects")
    bodies = []
    for number, source in enumerate(sources):
        rng, given = np.random.default_rng([seed, 4, number]), _checked(source)
        z, y, x = rng.uniform(0.08, 0.92, 3) * shape
        body = Body(given.get("kind", "line"), x, y)
        if "wavelength" in given:
            given["z"] = (given.pop("wavelength") - spectrograph.start) / spectrograph.step
        emitter = body.kind == "line" or (inside and body.kind in ("lya", "oii"))
        if "z" in given or (emitter and "redshift" not in given):
            given["redshift"] = float(spectrograph.vacuum_wavelength(given.pop("z", z))) / body.main_line - 1
        bodies.append(replace(body, **_draw(body.kind, given, rng) | given))
    return bodies


def _checked(source: Mapping[str, Any]) -> dict[str, Any]:
    names = [field.name for field in fields(Body)] + ["z", "wavelength"]
    if unknown := set(source) - set(names):
        raise CubeflowError(f"sources take {', '.join(names)}, not {sorted(unknown)}")
    if source.get("kind", "line") not in DENSITIES:
        raise CubeflowError(f"kind must be one of {', '.join(DENSITIES)}, not {source['kind']!r}")
    if len({"z", "wavelength", "redshift"} & set(source)) > 1:
        raise CubeflowError("give a source only one of z, wavelength and redshift")
    for name, value in source.items():
        low, high = _LIMITS.get(name, (-1e6, 1e6))
        if name != "kind" and not (isinstance(value, int | float | np.number) and low <= value <= high):
            raise CubeflowError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return dict(source)


def _draw(kind: str, given: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    def near(typical: float, dex: float) -> float:
        return typical * 10 ** np.clip(rng.normal(0, dex), -2.5 * dex, 2.5 * dex)

    def counts(least: float, most: float, slope: float) -> float:
        """N(>F) ∝ F^-slope."""
        return rng.uniform(most**-slope, least**-slope) ** (-1 / slope)

    def magnitude(brightest: float, faintest: float, slope: float) -> float:
        """N(<m) ∝ 10^(slope m)."""
        return given.get("magnitude", faintest - np.log10(counts(1, 10 ** (faintest - brightest), slope)))

    if kind == "line":
        return {"flux": counts(100, 2000, 1)}
    if kind == "star":
        heat = rng.uniform(2900, 3900) if rng.random() < 0.6 else near(5500, 0.1)
        return {"magnitude": magnitude(17, 26, 0.08), "temperature": heat, "redshift": rng.normal(0, 3e-4)}
    drawn = {"pa": rng.uniform(0, 360), "axis_ratio": rng.uniform(0.3, 1), "doublet": rng.uniform(0.9, 1.45)}
    low, high = _REDSHIFTS.get(kind, (0, 0))
    drawn["redshift"] = low + (high - low) * rng.beta(1, 1.4 if kind == "lya" else 1)
    if kind in ("lya", "oii"):
        flux = given.get("flux", counts(60, 6000, 1.0) if kind == "lya" else counts(30, 2000, 0.8))
        width = near(400 if kind == "lya" else 110, 0.3)  # the observed equivalent width, in Å
        drawn |= {"flux": flux, "magnitude": magnitude_of(max(flux, 1e-9) / width)}
        if kind == "lya":
            drawn |= {"dispersion": near(110, 0.15), "skew": rng.uniform(1, 6), "size": near(0.08, 0.2)}
            return drawn | {"halo": rng.uniform(0.2, 0.8), "halo_size": near(0.7, 0.2), "temperature": 25_000}
        drawn |= {"size": near(0.15, 0.2), "dispersion": near(30, 0.15), "metallicity": rng.uniform(0, 0.4)}
        return drawn | {"balmer": near(0.9, 0.15), "temperature": near(12_000, 0.1)}
    mag = magnitude(19.5, 26.5 if kind == "galaxy" else 25, 0.3)
    bright = float(np.clip(24 - mag, -4, 6))
    drawn |= {"magnitude": mag, "size": near(0.35 * 10 ** (0.1 * bright), 0.15)}
    if kind == "passive":
        drawn |= {"sersic": rng.uniform(2.5, 5), "size": 0.7 * drawn["size"], "dispersion": near(170, 0.12)}
        return drawn | {"temperature": rng.uniform(4400, 5400)}
    redshift = given.get("redshift", min(near(0.85 * 10 ** (-0.09 * bright), 0.2), 3.5))
    drawn |= {"redshift": redshift, "flux": density_of(mag) * near(30, 0.3) * (1 + redshift)}
    drawn |= {"rotation": near(80 * 10 ** (0.1 * bright), 0.12) * np.sqrt(1 - drawn["axis_ratio"] ** 2)}
    drawn |= {"dispersion": near(35, 0.15), "sersic": near(1, 0.15), "temperature": near(8000, 0.1)}
    metallicity = float(np.clip(0.5 + 0.1 * bright + rng.normal(0, 0.2), 0, 1))
    return drawn | {"metallicity": metallicity, "balmer": near(0.9 + metallicity, 0.15)}


_ZERO_POINT = 3631e-23 * 2.998e18 / 7000**2 / 1e-20


def density_of(magnitude: float) -> float:
    """The flux density at 7000 Å, in 10⁻²⁰ erg/s/cm²/Å."""
    return _ZERO_POINT * 10 ** (-0.4 * magnitude)


def magnitude_of(density: float) -> float:
    """The inverse of `density_of`."""
    return -2.5 * np.log10(density / _ZERO_POINT)
