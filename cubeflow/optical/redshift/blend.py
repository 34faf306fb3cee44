"""Hα and [NII], where they are too broad to part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cubeflow.core.line_list import centroid_of
from cubeflow.core.numerics.fitting import fit_shape
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.line_profiles import PLAIN, Fit, Form, line_profile
from cubeflow.optical.redshift.tuning import NAMING

BROAD, NARROW = 900, 450  # km/s; beside a nucleus's broad lines, the forbidden ones stay narrow
_SHARES = {"[NII]6548": 1 / 3.05, "[NII]6583": 1.0}  # atomic physics fixes their ratio
_OFFSETS = {name: C_KMS * np.log(centroid_of(name) / centroid_of("Halpha")) for name in _SHARES}


class Blend(NamedTuple):
    """The best fit of Hα and [NII] to one peak."""

    gain: float  # in χ², over one line
    halpha: Fit
    nitrogen: dict[str, Fit]


def fit_blend(noise: OpticalNoise, flux: np.ndarray, weights: np.ndarray, single: Fit) -> Blend:
    """Fit the lines at one width, and as narrow ones on a broad Hα. `single` is the best fit of one line."""
    kms, lsf = (
        float(noise.sampling.at(each, single.z)) for each in (noise.sampling.kms, noise.sampling.lsf_kms)
    )
    reach = max(NAMING.blend_reach_kms, 3 * single.width) / abs(kms)
    planes = np.arange(max(round(single.z - reach), 0), min(round(single.z + reach) + 1, len(flux)))
    root = np.sqrt(weights[planes] / noise.correlated_planes)
    velocity, data = (planes - single.z) * kms, flux[planes] * root

    def profile(centre: float, log_width: float, form: Form = PLAIN) -> np.ndarray:
        return line_profile(velocity - centre, np.exp(log_width), lsf, form) * abs(kms) * root

    def blend(p: np.ndarray) -> np.ndarray:
        """p is Hα's velocity and log width, log [NII] / Hα, and any narrow lines' log width and log Hα."""
        narrow = p[3] if len(p) > 3 else p[1]
        total = profile(p[0], p[1]) + (np.exp(p[4]) * profile(p[0], narrow) if len(p) > 3 else 0)
        return total + np.exp(p[2]) * sum(_SHARES[n] * profile(p[0] + _OFFSETS[n], narrow) for n in _SHARES)

    def fitted(model: Callable, means: list[float], spreads: list[float]) -> tuple[float, float, np.ndarray]:
        start, spread = np.array(means), np.array(spreads)
        amplitude, p, _ = fit_shape(model, data, start, (start, spread), 0.4 * spread, root[None])
        left = data - amplitude * model(p)
        misfit = left @ left - (left @ root) ** 2 / (root @ root)
        return misfit + (((p - start) / spread) ** 2).sum() + 2 * len(p), amplitude, p

    log = np.log(single.width)
    alone = fitted(lambda p: profile(p[0], p[1], single.form), [0, log], [400, 0.8])[0]
    tried = [fitted(blend, [at, log - 0.3, ratio], [400, 0.6, 0.9]) for at, ratio in ((0, -1), (-600, 0))]
    if single.width > BROAD:
        nucleus = fitted(blend, [0, log + 0.3, -2.5, np.log(NARROW), -2.5], [300, 0.6, 1.3, 0.4, 1.3])
        # With less contrast, the second width only follows what the continuum took of the wings.
        tried += [nucleus] * bool(nucleus[2][1] - nucleus[2][3] > np.log(NAMING.nucleus_contrast))
    misfit, amplitude, p = min(tried, key=lambda each: each[0])
    z, width = single.z + p[0] / kms, np.exp(p[3] if len(p) > 3 else p[1])
    nitrogen = {
        name: Fit(z + _OFFSETS[name] / kms, width, PLAIN, amplitude * np.exp(p[2]) * share)
        for name, share in _SHARES.items()
    }
    gain = alone - misfit if amplitude > 0 and 0 <= z <= len(flux) - 1 else -np.inf
    return Blend(gain, Fit(z, np.exp(p[1]), PLAIN, amplitude), nitrogen)
