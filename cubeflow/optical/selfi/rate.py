"""The reliability of sampled line emitters."""

from typing import Any

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.optical.matched.odds import noise_peaks, pooled_reliability
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.selfi.sampled import observed_size
from cubeflow.optical.selfi.sampler.calibrate import exposures, fit_excess, log_odds, lowered
from cubeflow.optical.selfi.sampler.group_fit import Fit
from cubeflow.optical.selfi.sampler.summary import OBJECT


def pixels_of(objects: Any, noise: OpticalNoise) -> np.ndarray:
    """The rows and the columns in which objects are centred."""
    places = np.round([objects["y"], objects["x"]]).astype(int)
    return np.clip(places.T, 0, np.subtract(noise.shape[1:], 1)).T


def rate_lines(
    objects: Table, fits: list[Fit], bright: np.ndarray, intensity: float, noise: OpticalNoise
) -> None:
    """Add `reliability`, calibrated on the fits of both signs that are not on a `bright` continuum."""
    both = np.concatenate([np.zeros(0, OBJECT), *(fit.objects for fit in fits)])
    negated = np.concatenate([np.zeros(0, bool), *(np.full(len(fit.objects), fit.negated) for fit in fits)])
    extent = (observed_size(both, both["z"], noise) / noise.moffat(both["z"])[0]) ** 2
    exposure = exposures(extent, noise.sampling.at(noise.strength / (1 + noise.strength), both["z"]))
    snr, blank = np.where(negated, -both["snr"], both["snr"]), ~bright[*pixels_of(both, noise)]
    odds = log_odds(snr, both["probability"], intensity)
    excess = fit_excess(snr[blank], odds[blank], exposure[:, blank])
    objects["reliability"] = special.expit(lowered(snr, odds, excess @ exposure))[~negated]
    objects.meta["excess"] = excess.tolist()


def rate_peaks(objects: Table, troughs: np.ndarray, threshold: float, noise: OpticalNoise) -> None:
    """The paper's posterior keeps whatever is proposed, so the reliability is that of the filter's peak."""
    signed = np.concatenate([objects["snr"], troughs])
    objects["reliability"] = pooled_reliability(signed, threshold, noise_peaks(noise, threshold))[
        : len(objects)
    ]
