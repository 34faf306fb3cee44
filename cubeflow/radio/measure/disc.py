"""A disc's size and orientation, from its moments on the sky in arcsec, axes (east, north)."""

import numpy as np

from cubeflow.core.numerics.filters import FWHM

_THICKNESS = 0.2  # the axis ratio of a disc seen edge-on
# An HI disc is flatter than a Gaussian. Its surface density is taken as exp(-(r / a)⁴), for which
# σ² = a² / (2 √π) along one axis, and the mass is π^1.5 a² / 2 times the central density.
_A2_PER_VARIANCE = 2 * np.sqrt(np.pi)


def ellipse(covariance: np.ndarray) -> dict[str, np.ndarray]:
    """The FWHMs and the angle of the Gaussian with each of these (n, 2, 2) covariances."""
    (east, both), (_, north) = covariance.transpose(1, 2, 0)
    mean, excess = (east + north) / 2, np.hypot((north - east) / 2, both)
    return {
        "ell_major": FWHM * np.sqrt(mean + excess),
        "ell_minor": FWHM * np.sqrt(mean - excess),
        "ell_pa": np.degrees(np.arctan2(2 * both, north - east)) / 2 % 180,
    }


def disc_shape(covariance: np.ndarray, receding: np.ndarray, mass: np.ndarray) -> dict[str, np.ndarray]:
    """`major`, `hi_size`, `pa`, `inclination` and the major-axis `variance`, for each of n draws.

    `covariance` (n, 2, 2) is free of the beam, `receding` (n, 2) points to the receding side, and
    `mass` (n,) is in M☉/pc² × arcsec².
    """
    along = receding / np.hypot(*receding.T)[:, None]
    across = along[:, ::-1] * [1, -1]
    major, minor = (np.einsum("ni,nij,nj->n", axis, covariance, axis) for axis in (along, across))
    ratio2 = np.where(major > 0, np.clip(minor / major, _THICKNESS**2, 1), np.nan)
    variance = np.where(minor > major, (major + minor) / 2, major)  # wider across than along is face-on
    a2 = _A2_PER_VARIANCE * variance
    central = 2 * mass / (np.pi**1.5 * a2)
    return {
        "variance": variance,
        "major": FWHM * np.sqrt(variance),
        "hi_size": 2 * np.sqrt(a2) * np.log(central) ** 0.25,
        "pa": np.degrees(np.arctan2(*receding.T)) % 360,
        "inclination": np.degrees(np.arccos(np.sqrt((ratio2 - _THICKNESS**2) / (1 - _THICKNESS**2)))),
    }
