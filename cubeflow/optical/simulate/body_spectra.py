"""The emission lines and the continuum of a star or a galaxy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cubeflow.core.line_list import REST
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.simulate.bodies import Body, density_of
from cubeflow.optical.simulate.images import SLICES
from cubeflow.optical.simulate.spectrograph import Spectrograph

# Vacuum wavelength and equivalent width, in Å.
_BALMER = {6564.6: 0.7, 4862.7: 1, 4341.7: 1, 4102.9: 1, 3971.2: 0.9, 3890.2: 0.8, 3836.5: 0.7, 3799.0: 0.5}
_METALS = {3934.8: 12, 3969.6: 10, 4227.9: 2, 4305.6: 5, 4384.8: 3, 5168.8: 1.2, 5174.1: 1.4, 5185.0: 1.6}
_METALS |= {5271.1: 2, 5891.6: 2, 5897.6: 1.5, 8500.4: 1.3, 8544.4: 3.3, 8664.5: 2.6}
_GAS = {1260.4: 1.6, 1303.3: 2.2, 1334.5: 1.7, 1393.8: 1.5, 1402.8: 1, 1526.7: 1.7, 1549.5: 3, 1670.8: 1}
_GAS |= {2344.2: 1.5, 2382.8: 1.5, 2586.6: 1.5, 2600.2: 2, 2796.4: 2, 2803.5: 1.8}
# The heads of titanium oxide's bands, which fade to the red, and their optical depths.
_BANDS = {4762: 0.3, 4956: 0.4, 5168: 0.5, 5449: 0.4, 5598: 0.2, 5849: 0.5, 6160: 0.7, 6653: 0.5}
_BANDS |= {7056: 0.4, 7090: 0.25, 7127: 0.25, 7591: 0.4, 7668: 0.35, 8434: 0.35, 8862: 0.2}
_WEAK_LINES = 400
(_LYA,) = REST["Lyalpha"]


class Line(NamedTuple):
    """An emission line, or a close doublet."""

    name: str
    flux: float
    z: float  # of the peak for Lyα, and otherwise the centroid
    start: int
    profiles: np.ndarray  # (velocity slice, channel from `start`), in flux density


def _ratios(body: Body) -> dict[str, Any]:
    """The flux of each line, or of each part of a doublet, over the main line's."""
    if body.kind in ("lya", "line"):
        return {"Lyalpha": 1.0}
    alpha, metal, red = body.balmer, body.metallicity, body.doublet / (1 + body.doublet)
    beta = alpha / (2.86 * 10 ** (0.25 * metal))  # dust comes with metals
    oxygen, nitrogen = beta * 10 ** (0.7 - 1.2 * metal), alpha * 10 ** (-1.5 + 1.2 * metal)
    sulphur, carbon = alpha * (0.08 + 0.12 * metal), 0.25 * (1 - metal) ** 2
    return {
        "CIII]1908": (0.6 * carbon, 0.4 * carbon),
        "[OII]3727": (1 - red, red),
        "[NeIII]3869": 0.08 * oxygen,
        "Hdelta": 0.24 * beta,
        "Hgamma": 0.45 * beta,
        "Hbeta": beta,
        "[OIII]4959": oxygen / 2.98,
        "[OIII]5007": oxygen,
        "HeI5876": 0.035 * alpha,
        "[OI]6300": 0.03 * alpha,
        "[NII]6548": nitrogen / 3.05,
        "Halpha": alpha,
        "[NII]6583": nitrogen,
        "[SII]6716": sulphur,
        "[SII]6731": sulphur / max(body.doublet, 0.4),
    }


def emission_lines(body: Body, spectrograph: Spectrograph, channels: int) -> list[Line]:
    """Those that reach into the band."""
    lines, blur = [], spectrograph.lsf / FWHM / spectrograph.step
    speeds = SLICES * body.rotation if body.rotation else np.zeros(1)
    for name, parts in _ratios(body).items() if body.flux else ():
        rest, shares = np.array(REST[name]), np.atleast_1d(parts)
        observed = rest * (1 + body.redshift)
        low, high = spectrograph.vacuum_wavelength(np.array([-1, channels]))
        if not shares.sum() or not 0.95 * low < observed[0] < 1.05 * high:
            continue
        centres, per_kms = spectrograph.channel(observed), observed[0] / C_KMS / spectrograph.step
        own = body.dispersion * per_kms
        # A skew normal through a Gaussian is a skew normal, with these scale and δ.
        delta = body.skew / np.hypot(1, body.skew)
        own /= np.sqrt(1 - 2 * delta**2 / np.pi)
        scale = np.hypot(own, blur)
        shape = delta * own / np.sqrt(scale**2 - (delta * own) ** 2)
        grid = np.linspace(-1, 1, 2001)
        mode = scale * grid[np.argmax(np.exp(-0.5 * grid**2) * special.ndtr(shape * grid))]
        margin = 5 * scale + body.rotation * per_kms + 1
        start, stop = int(np.floor(centres.min() - margin)), int(np.ceil(centres.max() + margin))
        if stop <= 0 or start >= channels:
            continue
        places = centres[:, None, None] - mode + per_kms * speeds[:, None]
        t = (np.arange(start, stop + 1) - 0.5 - places) / scale
        below = special.ndtr(t) - (2 * special.owens_t(t, shape) if shape else 0)
        profiles = np.tensordot(shares, np.diff(below), 1) * body.flux / spectrograph.step
        middle = float(np.average(centres, weights=shares))
        lines.append(Line(name, body.flux * shares.sum(), middle, start, profiles.astype("float32")))
    return lines


def continuum(body: Body, spectrograph: Spectrograph, channels: int) -> np.ndarray:
    """The flux density in each channel."""
    observed = np.r_[spectrograph.vacuum_wavelength(np.arange(channels)), 7000]
    rest, heat, star = observed / (1 + body.redshift), body.temperature, body.kind == "star"
    light = rest**-5 / np.expm1(1.4388e8 / rest / heat)
    cool = float(np.clip((7500 - heat) / 2500, 0.1, 1))
    if not star:
        young = 1e-3 if body.kind == "passive" else 0.4
        light = light / (4500.0**-5 / np.expm1(1.4388e8 / 4500 / heat)) + young * (rest / 4500) ** -2
        light *= 1 - (0.2 + 0.3 * cool) * special.expit((3800 + 180 * cool - rest) / 40)
    if star and heat < 4200:
        past = rest - np.array(list(_BANDS))[:, None]
        depths = special.expit(past / 1.5) * np.exp(-np.maximum(past, 0) / 150)
        light *= np.exp(-(4200 - heat) / 900 * np.array(list(_BANDS.values())) @ depths)
    light = light[:-1] / light[-1] * density_of(body.magnitude)
    rest = rest[:-1]
    forest = np.exp(-0.0036 * (observed[:-1] / _LYA) ** 3.46)  # the intergalactic medium's mean transmission
    light *= np.where(rest < _LYA, forest * (rest > 912), 1)

    hydrogen = 8 * np.exp(-0.5 * (np.log(heat / 9500) / 0.35) ** 2)
    weak = np.random.default_rng(0).random((2, _WEAK_LINES * (body.kind in ("star", "passive"))))
    families: list[tuple[Any, float, float]] = [
        (np.array(list(_BALMER.items())).T, hydrogen, 1 + 0.7 * hydrogen),
        (np.array(list(_METALS.items())).T, cool, 1.0),
        (np.array(list(_GAS.items())).T, not star, 0.8),
        ((3700 + 5600 * weak[0] ** 1.7, 0.6 * weak[1] ** 3), cool, 0.0),
    ]
    blur = spectrograph.lsf / FWHM / (1 + body.redshift)
    for (centres, widths), strength, natural in families:
        sigmas = np.sqrt(
            natural**2 + blur**2 + (body.dispersion**2 + body.rotation**2 / 3) * (centres / C_KMS) ** 2
        )
        ends = np.searchsorted(rest, [centres - 5 * sigmas, centres + 5 * sigmas])
        for at in np.flatnonzero(ends[1] > ends[0]):
            near, peak = slice(*ends[:, at]), strength * widths[at] / sigmas[at] / np.sqrt(2 * np.pi)
            light[near] *= np.exp(-peak * np.exp(-0.5 * ((rest[near] - centres[at]) / sigmas[at]) ** 2))
    return light.astype("float32")
