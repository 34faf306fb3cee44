"""The odds of each identification of a line that was found blindly.

An identification fixes the redshift and the luminosity. Its prior weight is the number of such galaxies: the
volume at that redshift times a luminosity function. It also predicts the galaxy's other lines. Each that
lies in a searched band must then be seen at the same place, or have been missed.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from cubeflow.core.flux import line_luminosity, luminosity_distance
from cubeflow.core.quantities import C_KMS
from cubeflow.radio.lines.line_list import LINES

CANDIDATES = [line for line in LINES if line.ratio]
REST_HZ, _RATIOS = np.array([(line.rest_hz, line.ratio) for line in CANDIDATES]).T
_FLUXES = _RATIOS * REST_HZ**2  # in Jy km/s, in proportion
_LOG_FLUX_RATIOS = np.log(_FLUXES / _FLUXES[:, None])  # by (this line, another)
# Chosen: lines that are alike in brightness, such as two steps of a ladder, vary together.
_RATIO_SCATTER = np.minimum(0.45 + 0.2 * abs(np.log(_RATIOS / _RATIOS[:, None])), 1.0)
_REDSHIFTS = -0.002, 12.0
_UNLISTED = 0.02  # chosen: the share of lines that are none of the CANDIDATES
_DETECTED_SNR = 6.0  # about where a search finds half of the lines
_MISSED = 0.1  # chosen: the chance to miss a line however bright, in a gap, a shallow window or another field
_OFFSET, _LEAST_KMS = 0.15, 30.0  # chosen: two lines of a galaxy differ by this share of their width
_STRAYS = 0.05 / 30_000  # chosen: other galaxies' lines at one place, per km/s and per e-fold in flux
_COMPANIONS, _COMPANION_KMS = 0.05, 500.0  # chosen: per e-fold, of rows in the same line, and their spread
_KNOWN_KMS = 250.0  # chosen: the scatter between a line and an optical redshift


class Lines(NamedTuple):
    """Rows of a catalogue."""

    freq: np.ndarray  # Hz
    flux: np.ndarray  # Jy km/s; NaN if unknown
    snr: np.ndarray
    width: np.ndarray  # km/s
    error: np.ndarray  # of the centre, in km/s
    doubt: np.ndarray  # the probability that the row is noise

    def rows(self, index: np.ndarray | int) -> "Lines":
        return Lines(*(values[index] for values in self))


def redshifts(freq: np.ndarray) -> np.ndarray:
    """By (row, candidate)."""
    return REST_HZ / freq[:, None] - 1


def prior(lines: Lines) -> np.ndarray:
    """The share of such lines that each candidate gives, by (row, candidate)."""
    z = redshifts(lines.freq)
    possible, z = (z > _REDSHIFTS[0]) & (z < _REDSHIFTS[1]), np.clip(z, 0.003, _REDSHIFTS[1])
    grid = np.geomspace(0.003, _REDSHIFTS[1], 200)
    mpc = z * np.interp(z, grid, luminosity_distance(grid) / grid)
    volume = mpc**2 / (1 + z) / np.sqrt(0.32 * (1 + z) ** 3 + 0.68)  # per e-fold in frequency
    # The luminosity function of CO(1-0), chosen after the deep fields' (Decarli et al. 2019). Its knee rises
    # to z = 1.2, and its density falls beyond 1.5. It is Schechter's, with a tail of starbursts and lenses.
    knee, density = 10 ** (9.6 + 0.75 * np.minimum(z, 1.2)), 10 ** (-0.3 * np.maximum(z - 1.5, 0))
    flux = np.where(lines.flux > 0, lines.flux, 1.0)[:, None]
    x = line_luminosity(flux, REST_HZ, z, mpc) / _RATIOS / knee
    weights = possible * volume * density * x**-0.2 * (np.exp(-x) + 0.1 / (1 + x**1.3))
    return (1 - _UNLISTED) * weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)


def posterior(weights: np.ndarray) -> np.ndarray:
    """From prior times likelihood. What the candidates leave of 1 is the chance of an unlisted line."""
    return weights / (weights.sum(-1, keepdims=True) + _UNLISTED)


def other_lines(
    line: Lines, others: Lines, closeness: np.ndarray, bands: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each candidate's likelihood, given the `others` at the place of one line and the searched `bands`.

    Also gives, by (other, candidate), the chance that the other row is then a line of the same galaxy.
    """
    predicted = line.freq * REST_HZ / REST_HZ[:, None]  # by (this line, another)
    is_searched = np.searchsorted(bands.ravel(), predicted) % 2 > np.eye(len(REST_HZ))
    too_faint = special.ndtr((np.log(_DETECTED_SNR / line.snr) - _LOG_FLUX_RATIOS) / _RATIO_SCATTER)
    missed = np.where(is_searched, _MISSED + (1 - _MISSED) * too_faint, 1.0)

    others = Lines(*(values[:, None, None] for values in others))
    spread = np.hypot(_OFFSET * np.maximum(line.width, others.width), _LEAST_KMS)
    spread = np.sqrt(spread**2 + line.error**2 + others.error**2)
    by_flux = _normal(np.log(others.flux / line.flux) - _LOG_FLUX_RATIOS, _RATIO_SCATTER)
    seen = _normal(C_KMS * np.log(others.freq / predicted), spread) * np.nan_to_num(by_flux, nan=0.2)
    # The row may instead be another galaxy, noise, or a companion or another part in the same line.
    chance = (_STRAYS + others.doubt / 30_000) * len(closeness)
    chance = chance + _COMPANIONS * _normal(C_KMS * np.log(others.freq / line.freq), _COMPANION_KMS)
    odds = closeness[:, None, None] * seen / chance * ~np.eye(len(REST_HZ), dtype=bool)
    factors = missed + odds.sum(0)
    return factors.prod(1), (odds / factors).max(2, initial=0)


def known_redshift(
    lines: Lines, redshift: np.ndarray, error: np.ndarray, trust: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's likelihood, given redshifts that are right with the probability `trust`.

    Also gives the chance, for each candidate, that the redshift is then right. A wrong one may lie anywhere
    within an e-fold of 1 + z.
    """
    offsets = np.log((1 + redshifts(lines.freq)) / (1 + redshift[:, None]))
    spread = np.hypot(np.hypot(_KNOWN_KMS, lines.error) / C_KMS, error / (1 + redshift))
    right = np.nan_to_num(trust[:, None] * _normal(offsets, spread[:, None]))
    likelihood = right + 1 - np.where(np.isfinite(redshift), trust, 0)[:, None]
    return likelihood, right / likelihood


def _normal(offset: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * (offset / sigma) ** 2) / (np.sqrt(2 * np.pi) * sigma)
