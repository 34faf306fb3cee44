"""Spectra of stars, galaxies and quasars at rest, on any grid of vacuum wavelengths in Å.

Starlight from 3630 to 10,300 Å is SDSS's MaStar library: see starlight.txt. The rest is drawn from lists of
lines, whose strengths are round figures for a typical object.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from scipy import special

from cubeflow.core.line_list import REST, centroid_of
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.redshift.line_profiles import PLAIN, SKEWED, line_profile
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS

(LYALPHA,), _LYMAN_LIMIT = REST["Lyalpha"], 911.8
# Equivalent widths in Å, by wavelength. Outflowing gas absorbs the ultraviolet light of young stars.
_OUTFLOW = {1260.4: 1.7, 1302.2: 1.2, 1304.4: 1.1, 1334.5: 1.8, 1393.8: 1.7, 1402.8: 1.2, 1526.7: 1.7}
_OUTFLOW |= {1548.2: 1.8, 1550.8: 1.4, 1608.5: 1, 1670.8: 1.2, 1854.7: 0.6, 1862.8: 0.4, 2344.2: 1.8}
_OUTFLOW |= {2374.5: 1.2, 2382.8: 1.8, 2586.6: 1.8, 2600.2: 2.3, 2796.4: 1.8, 2803.5: 1.6, 2853: 0.8}
_OUTFLOW_KMS, _OUTFLOW_FWHM = -100, 450
_COOL_STARS = {2750: 8, 2799: 26, 2853: 15, 3097: 3, 3361: 3, 3582: 6}  # Fe II, Mg II, Mg I, Fe I, NH
_INDICES = {3934.8: 11, 3969.6: 10, 4102.9: 1.5, 4227.9: 1.3, 4305.6: 5, 4341.7: 1.5, 4384.8: 3, 4862.7: 2}
_INDICES |= {5173: 2.6, 5185: 1.4, 5271: 2.5, 5894.6: 3.5, 6564.6: 1.5, 8500.4: 1.2, 8544.4: 3.3, 8664.5: 2.7}
_HELIUM = {3820.7: 5, 3889.7: 8, 4027.3: 12, 4389.2: 7, 4472.7: 20, 4714.5: 4, 4923.3: 9, 5017.1: 6}
_HELIUM |= {5877.2: 9, 6680: 5}  # of a DB white dwarf
# An old population's ultraviolet light over that at 3630 Å, with its breaks at 2640, 2900 and 3240 Å.
_OLD_LIGHT = {2300: 0.05, 2620: 0.08, 2650: 0.19, 2880: 0.26, 2915: 0.46, 3160: 0.55, 3280: 0.8, 3630: 1}
_YOUNG_LIGHT = {1170: 5, 1205: 3, 1216: 2, 1228: 3.5, 1245: 6, 3630: 1}  # with the damping wings of Lyα
_OLD_SHARES = (0, 0.3, 0.85, 1)  # of each population's ultraviolet shape
# A quasar's broad lines: the equivalent width in Å.
_BROAD = {1033: 10, 1216.5: 68, 1240: 20, 1262: 2.5, 1305: 3.5, 1336: 1.5, 1399: 10, 1548.5: 42, 1639: 8}
_BROAD |= {1664: 4, 1750: 1.5, 1859: 3, 1893: 5, 1908: 18, 2326: 1.5, 2424: 1.8, 2800: 42, 3971: 3, 4103: 8}
_BROAD |= {4344: 24, 4687: 5, 4863: 65, 5877: 12, 6565: 260, 10052: 15, 10832: 55, 10941: 25, 12822: 55}
_BROAD |= {18756: 90}
# Its blends of iron and of Balmer lines: the height over the continuum, and σ in Å.
_BLENDS = {1070: (0.12, 10), 1122: (0.1, 12), 1600: (0.12, 35), 2075: (0.08, 25), 2350: (0.1, 60)}
_BLENDS |= {2490: (0.17, 65), 2615: (0.11, 18), 2750: (0.2, 25), 2840: (0.17, 18), 2950: (0.17, 32)}
_BLENDS |= {3200: (0.13, 55), 3450: (0.16, 230), 4560: (0.13, 65), 5180: (0.09, 45), 5300: (0.1, 50)}
# The FWHM in km/s, and the strength of the lines and of the blends.
_QUASARS = ((1900, 1.1, 0.7), (2800, 2.6, 1), (4000, 1, 1), (6000, 0.55, 1))

_WIND = {1034: 2, 1216: 0.7, 1240: 2, 1397: 1, 1549: 2.2}  # optical depths
_WIND_KMS = ((600, 1300), (3500, 3000), (10000, 8000))  # the speed and the FWHM


@cache
def _library() -> dict[str, np.ndarray]:
    with (files(__package__) / "starlight.npz").open("rb") as file:
        return dict(np.load(file))


def _starlight(name: str, wavelength: np.ndarray) -> np.ndarray:
    """The library's spectra, averaged over each step of the grid, and level beyond their ends."""
    spectra, edges = _library()[name].astype(float), np.log(wavelength)
    low, high = np.log(_library()["band"])
    logs = np.linspace(low, high, spectra.shape[1])
    places = (np.r_[edges, 2 * edges[-1] - edges[-2]] - (edges[1] - edges[0]) / 2 - logs[0]) / np.diff(logs)[
        0
    ]
    inside, ends = np.clip(places + 0.5, 0, len(logs)), (spectra[:, :30].mean(1), spectra[:, -30:].mean(1))
    sums = np.array([np.interp(inside, np.arange(len(logs) + 1), np.r_[0, s.cumsum()]) for s in spectra])
    sums += np.where(places < 0, ends[0][:, None], ends[1][:, None]) * (places + 0.5 - inside)
    return np.diff(sums) / np.diff(places)


def _add_line(total: np.ndarray, velocity: np.ndarray, at: float, flux: float, *shape: Any) -> None:
    """`shape` is as for `line_profile`, and `velocity` is c ln λ."""
    reach = 3 * (shape[0] + shape[1]) + shape[2][0]
    near = slice(*np.searchsorted(velocity, C_KMS * np.log(at) + np.array([-reach, reach])))
    total[near] += flux * C_KMS / at * line_profile(velocity[near] - C_KMS * np.log(at), *shape)


def _lines(wavelength: np.ndarray, widths: dict, fwhm: float, shift: float = 0) -> np.ndarray:
    """Gaussian lines of these equivalent widths, as a share of the continuum."""
    velocity, total = C_KMS * np.log(wavelength) - shift, np.zeros(len(wavelength))
    for at, width in widths.items():
        _add_line(total, velocity, at, width, float(fwhm), 0.0, PLAIN)
    return total


def stars(wavelength: np.ndarray) -> np.ndarray:
    """From hot stars to late M dwarfs, and white dwarfs."""
    helium = np.exp(-_lines(wavelength, _HELIUM, 2000))
    return np.vstack([_starlight("stars", wavelength), helium])


def populations(wavelength: np.ndarray) -> np.ndarray:
    """The starlight of galaxies of 3 Myr, 300 Myr, 1 Gyr and 9 Gyr."""
    young, old = (
        np.interp(np.log(wavelength), np.log(list(light)), np.log(list(light.values())))
        for light in (_YOUNG_LIGHT, _OLD_LIGHT)
    )
    young -= 1.3 * _lines(wavelength, _OUTFLOW, _OUTFLOW_FWHM, _OUTFLOW_KMS)
    old -= 1.3 * _lines(wavelength, _COOL_STARS, 2500)
    return _starlight("populations", wavelength) * np.exp(young + np.outer(_OLD_SHARES, old - young))


def strong_lines(wavelength: np.ndarray) -> np.ndarray:
    """The 4000 Å break and the strongest lines alone. Mixed with a population, it weakens the faint ones."""
    return np.exp(-1.3 * _lines(wavelength, _INDICES, 550)) * (1 + special.expit((wavelength - 3980) / 40))


def quasars(wavelength: np.ndarray) -> np.ndarray:
    """A power law with broad lines, each a core on a base 2.8 times as wide."""
    blends = sum(
        high * np.exp(-0.5 * ((wavelength - at) / sigma) ** 2) for at, (high, sigma) in _BLENDS.items()
    )
    spectra = [
        1 + iron * blends + strength * sum(_lines(wavelength, _BROAD, k * fwhm) / 2 for k in (0.75, 2.1))
        for fwhm, strength, iron in _QUASARS
    ]
    return np.array(spectra) * (wavelength / 3000) ** -1.5


def winds(wavelength: np.ndarray) -> np.ndarray:
    """The transmission of a quasar's winds, from narrow absorption lines to the broadest."""
    troughs = [
        sum(depth * gaussian(wavelength, at * (1 - speed / C_KMS), fwhm) for at, depth in _WIND.items())
        for speed, fwhm in _WIND_KMS
    ]
    return np.exp(-np.array(troughs))


def nebula(wavelength: np.ndarray, prior: Prior, kind: str, fwhm: float, lsf: float) -> np.ndarray:
    """The emission lines of one of the `prior.kinds` of galaxy, with a peak near 1. Widths are in km/s."""
    velocity, total = C_KMS * np.log(wavelength), np.zeros(len(wavelength))
    for name, at, flux in zip(
        prior.names, prior.rests, prior.ratios[list(prior.kinds).index(kind)], strict=True
    ):
        is_lyman = name == "Lyalpha"
        # Beyond CIII], the few lines that are listed for a Lyα emitter would fit any lone line.
        if flux and wavelength[0] < at < min(wavelength[-1], 2000 if kind == "LAE" else np.inf):
            at *= 1 + is_lyman * LYALPHA_SHIFT_KMS / C_KMS
            _add_line(total, velocity, at, flux, float(fwhm), lsf, SKEWED if is_lyman else prior.form(name))
    return total / (total.max() or 1)


def balmer_lines(wavelength: np.ndarray, fwhm: float) -> np.ndarray:
    """Those of an active or an accreting star."""
    strengths = {"Halpha": 1, "Hbeta": 0.7, "Hgamma": 0.55, "Hdelta": 0.45, "Hepsilon": 0.4, "HeI5876": 0.15}
    return _lines(wavelength, {centroid_of(name): each for name, each in strengths.items()}, fwhm)


def forest(wavelength: np.ndarray, redshift: float) -> np.ndarray:
    """The mean transmission of intergalactic hydrogen, with the optical depth that redrock uses."""
    depth = sum(
        (wavelength < line) * 0.0023 / ratio * (wavelength * (1 + redshift) / line) ** 3.64
        for line, ratio in ((LYALPHA, 1), (1025.72, 5.26), (972.54, 14.36))
    )
    return np.exp(-depth - 3 * (wavelength < _LYMAN_LIMIT))


def gaussian(wavelength: np.ndarray, at: float, fwhm: float) -> np.ndarray:
    """One line with a peak of 1."""
    return np.exp(-0.5 * (C_KMS * np.log(wavelength / at) * FWHM / fwhm) ** 2)
