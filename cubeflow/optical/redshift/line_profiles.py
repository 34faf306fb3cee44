"""The shapes of optical emission lines, in km/s."""

import math
from typing import NamedTuple

import numpy as np

from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.jit import jit

# A form is (the separation of a doublet, its red member's share of the flux, the skew).
Form = tuple[float, float, float]
PLAIN, SKEWED = (0.0, 0.0, 0.0), (0.0, 0.0, 5.0)
_SKEWED_FWHM = 1.4  # of that skew-normal, in units of its scale


class Fit(NamedTuple):
    """A line in a spectrum: its plane, intrinsic FWHM in km/s, form, and flux summed over planes."""

    z: float
    width: float
    form: Form
    flux: float


@jit
def line_profile(velocity: np.ndarray, width: float, lsf: float, form: Form) -> np.ndarray:
    """The share of a line's flux in each km/s. `width` and `lsf` are FWHMs.

    Velocity is counted from a doublet's centroid, and from a skewed line's peak. A skewed doublet has a
    mirror image of that peak to the blue, as Lyα may.
    """
    separation, red, skew = form
    own = width / (_SKEWED_FWHM if skew else FWHM)
    scale, slant, mode = math.hypot(own, lsf / FWHM), 0.0, 0.0
    if skew:  # a skew-normal stays one when it is blurred
        delta = skew / math.hypot(1, skew) * own / scale
        slant, mean = delta / math.sqrt(1 - delta**2), delta * math.sqrt(2 / math.pi)
        mode = mean - (1 - math.pi / 4) * mean**3 / (1 - mean**2) - math.exp(-2 * math.pi / slant) / 2
    shares = np.zeros(len(velocity))
    origin, wings = separation if skew else red * separation, abs(separation) + (7 + abs(mode)) * scale
    for i in range(len(velocity)):
        if abs(velocity[i] + origin) > wings:  # most of a spectrum is
            continue
        blue, value = (velocity[i] + origin) / scale, 0.0
        for share, t in (
            (red if red else 1.0, blue - separation / scale + mode),
            (1 - red if red else 0.0, mode - blue),
        ):
            if share and abs(t) < 7:
                value += (
                    share * math.exp(-t * t / 2) * (1 + math.erf(slant * t / math.sqrt(2)) if skew else 1)
                )
        shares[i] = value / (scale * math.sqrt(2 * math.pi))
    return shares


def observed_fwhm(width: float, lsf: float, form: Form) -> float:
    """Of a line after the spectrograph, or of each member of a doublet."""
    if not form[2]:
        return math.hypot(width, lsf)
    velocity = np.linspace(-2, 2, 401) * math.hypot(width, lsf)
    shares = line_profile(velocity, width, lsf, SKEWED)
    return float(np.clip((shares / shares.max() - 0.5) * 20 + 0.5, 0, 1).sum() * (velocity[1] - velocity[0]))


@jit
def line_taps(kms: np.ndarray, lsf: np.ndarray, width: float, form: Form, reach: int) -> np.ndarray:
    """A line centred on each plane, as (plane, tap)."""
    taps, velocity = np.empty((len(kms), 2 * reach + 1)), np.empty(2 * reach + 1)
    for z in range(len(kms)):
        for k in range(len(velocity)):
            velocity[k] = (k - reach) * kms[z]
        shares = line_profile(velocity, float(width), lsf[z], form)
        for k in range(len(velocity)):
            taps[z, k] = shares[k]
    return taps
