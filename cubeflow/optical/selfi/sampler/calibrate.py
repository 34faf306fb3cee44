"""From the posterior's probabilities to reliabilities.

The posterior trusts the noise to be Gaussian and of known size. The same search of the negated cube shows
how much more variance there is for each kind of object, and the odds are lowered to match.
"""

import numpy as np
from scipy import special

_EXCESSES = np.append(0, np.geomspace(0.01, 30, 80))
_EXPECTED = (0.08, 0.1, 0.5)  # the scale of each kind's log(1 + excess), before any negative object is seen
_STRAY = 0.01  # the share of sure objects that are negative for another reason, such as absorption
_COUNTED = 0.98  # a chain is too short to measure a greater probability
_LOG_VOLUME = 1.5  # of a marginal line's posterior, in voxels
_ROUNDS = 4


def log_odds(snr: np.ndarray, probability: np.ndarray, intensity: float) -> np.ndarray:
    """The chain's log odds, continued by Laplace's approximation beyond what it can count."""
    counted = special.logit(np.clip(probability, 1e-3, _COUNTED))
    laplace = snr**2 / 2 + np.log(intensity) + _LOG_VOLUME
    return np.where(probability < _COUNTED, counted, np.maximum(counted, laplace))


def exposures(extent: np.ndarray, sky: np.ndarray) -> np.ndarray:
    """Objects' exposure to each kind of excess: everywhere, on large scales, and those on sky lines.

    `extent` is an object's area over the seeing's, and `sky` the share of its variance that sky lines add.
    """
    return np.array([np.ones(len(extent)), extent - 1, (extent - 0.8) * sky])


def lowered(snr: np.ndarray, odds: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Log odds, were the variance higher by this share."""
    # The evidence for one of a pair is less than its S/N suggests, since the other could stand for both.
    evidence = np.minimum(snr**2 / 2, np.maximum(odds, 0) + 20)
    return odds - evidence * excess / (1 + excess) - np.log1p(excess) / 2


def fit_excess(snr: np.ndarray, odds: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """The excesses that best predict the signs of `snr`: noise gives both, and lines are positive."""
    excess = np.zeros(len(exposure))
    for kind in np.tile(np.arange(len(exposure))[::-1], _ROUNDS):
        excess[kind] = 0
        trials = excess @ exposure + _EXCESSES[:, None] * exposure[kind]
        false = special.expit(-lowered(snr, odds, trials))
        negative = _STRAY + (1 - 2 * _STRAY) * false / (1 + false)
        log = np.log(np.where(snr < 0, negative, 1 - negative)).sum(1) - np.log1p(_EXCESSES) / _EXPECTED[kind]
        excess[kind] = _EXCESSES[log.argmax()]
    return excess
