"""From the posterior's probabilities to reliabilities.

The posterior trusts the noise to be Gaussian and of known size. The same search of the negated cube shows
how much wider its tail is, and the odds of every object are lowered to match.
"""

import numpy as np
from scipy import special

_WIDENINGS = np.geomspace(1, 3, 221)
_EXPECTED = 0.04  # the scale of the widening's logarithm, before any negative object is seen
_STRAY = 0.01  # the share of sure objects that are negative for another reason, such as absorption
_COUNTED = 0.98  # a chain is too short to measure a greater probability


def log_odds(snr: np.ndarray, probability: np.ndarray, intensity: float) -> np.ndarray:
    """The chain's log odds, continued beyond what it can count by Laplace's S/N² / 2 + log intensity."""
    counted = special.logit(np.clip(probability, 1e-3, _COUNTED))
    return np.where(probability < _COUNTED, counted, np.maximum(counted, snr**2 / 2 + np.log(intensity)))


def widened(snr: np.ndarray, odds: np.ndarray, widening: np.ndarray | float) -> np.ndarray:
    """Log odds, were the noise wider by this factor. An object that rests on more than S/N keeps its share."""
    evidence = np.minimum(snr**2 / 2, np.maximum(odds, 0) + 20)
    return odds - evidence * (1 - widening**-2.0)


def fit_widening(snr: np.ndarray, odds: np.ndarray) -> float:
    """The widening that best predicts the signs of `snr`: noise gives both alike, and lines are positive."""
    chance = special.expit(-widened(snr, odds, _WIDENINGS[:, None]))
    negative = _STRAY + (1 - 2 * _STRAY) * chance / (1 + chance)
    log = np.log(np.where(snr < 0, negative, 1 - negative)).sum(1) - np.log(_WIDENINGS) / _EXPECTED
    return float(_WIDENINGS[log.argmax()])
