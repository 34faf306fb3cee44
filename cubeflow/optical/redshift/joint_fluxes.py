"""The fluxes of all of a spectrum's lines at once, with errors that allow for what the fit misses."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.blend import BROAD
from cubeflow.optical.redshift.classify import excess_variance
from cubeflow.optical.redshift.tuning import HOSTS, RIDGE


class Solved(NamedTuple):
    """The lines' fluxes, which are NaN where blanks hide half of one."""

    fluxes: np.ndarray
    errors: np.ndarray
    doubt: np.ndarray  # the part of each error that comes from the continuum
    parts: np.ndarray  # the flux of each profile


def solve_fluxes(
    noise: OpticalNoise,
    design: np.ndarray,
    residual: np.ndarray,
    weights: np.ndarray,
    doubtful: np.ndarray,
    sums: np.ndarray,
) -> Solved:
    """Fit the profiles of the `design`, which `sums` adds up to lines.

    The errors allow for the misfit around a line, a `doubtful` continuum, and a glow of the sky.
    """
    gram = (design * weights) @ design.T
    operator = np.linalg.inv(gram + np.diag(RIDGE * gram.diagonal() + 1e-12)) @ (design * weights)
    parts, root, operator = operator @ residual, np.sqrt(weights), sums @ operator
    left, taps = (residual - parts @ design) * root, operator / np.where(root > 0, root, np.inf)
    # The residual's scatter is taken at the width of a narrow line, where a template's misfit is greatest.
    taps *= np.sqrt(filtered_snr(noise, left, 200)[1])
    # A narrow line has the sky around it for a baseline.
    is_wide = sums @ (design.max(1, initial=0) * BROAD < noise.sampling.usual_kms) > 0
    glow = is_wide * (operator @ _glow(noise, weights)) if is_wide.any() else 0
    doubt = np.hypot(operator @ doubtful, glow)
    errors = np.sqrt(noise.variance_of_sum(taps, (0,)) + doubt**2)
    is_seen = sums @ (design @ (weights > 0)) > 0.5 * sums.sum(1)
    return Solved(np.where(is_seen, sums @ parts, np.nan), np.where(is_seen, errors, np.nan), doubt, parts)


def _glow(noise: OpticalNoise, weights: np.ndarray) -> np.ndarray:
    """What a band of the sky may leave. Too wide to be taken out plane by plane, it is like a broad line."""
    window = 2 * round(HOSTS.continuum_kms / 2 / noise.sampling.usual_kms) + 1
    strength = ndimage.percentile_filter(noise.strength, 25, window, mode="mirror").clip(0)
    return strength / (1 + strength) / np.sqrt(np.where(weights > 0, weights, np.inf)) * HOSTS.glow


def filtered_snr(noise: OpticalNoise, snr: np.ndarray, fwhm: float) -> tuple[np.ndarray, np.ndarray]:
    """The S/N of a line of this width at each plane, and the running variance of that."""
    kms = noise.sampling.usual_kms
    sigma = np.hypot(fwhm, noise.sampling.usual_lsf_kms) / FWHM / kms
    taps = np.exp(-0.5 * (np.arange(-int(3 * sigma) - 1, int(3 * sigma) + 2) / sigma) ** 2)
    filtered = ndimage.correlate1d(snr, taps / np.sqrt(noise.variance_of_sum(taps, (0,))), mode="constant")
    return filtered, excess_variance(filtered * (snr != 0), round(100 * sigma), 4 * sigma)
