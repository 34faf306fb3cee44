"""Fit a family of templates to a spectrum at each of its redshifts."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from cubeflow.core.numerics.jit import jit
from cubeflow.optical.redshift.templates import Family
from cubeflow.optical.redshift.tuning import TEMPLATES

_SWEEPS = 25
_LANES = 64
_ROUNDING = 1e-6  # of a template's greatest weighted square; the transforms cannot tell less from zero


class Features(NamedTuple):
    """A spectrum on the `Grid`, apart from its smooth `continuum`."""

    values: np.ndarray
    weights: np.ndarray
    continuum: np.ndarray
    trends: np.ndarray  # a constant and a slope, orthonormal under the weights; `values` holds neither


class Scan(NamedTuple):
    """A family's fit at each of its shifts."""

    family: Family
    evidence: np.ndarray  # the log Bayes factor against a spectrum without features
    amplitudes: np.ndarray  # (template, shift)

    def model(self, at: int, spectrum: Features) -> np.ndarray:
        """The features that fit best at one shift."""
        parts = self.amplitudes[:, at, None] * self.family.templates[:, at : at + len(spectrum.values)]
        model = spectrum.continuum * parts[: self.family.tied].sum(0) + parts[self.family.tied :].sum(0)
        return model - spectrum.trends @ (spectrum.weights * model) @ spectrum.trends


def scan(family: Family, spectrum: Features) -> Scan:
    """Every sum in the normal equations is a correlation, so a transform gives it at all shifts at once.

    Single precision is enough, since the weights allow for errors of the templates that are far greater.
    """
    (values, weights, continuum, trends), (singles, pairs) = spectrum, family.transforms
    is_tied = (np.arange(len(singles)) < family.tied).astype(int)
    scaled = weights * continuum ** np.arange(3)[:, None]
    rows = np.vstack([scaled, *(scaled[:2, None] * np.vstack([values, trends]))], dtype="float32")
    observed, (first, second) = fft.rfft(rows, family.length).conj(), _pairs(len(singles))

    def correlate(products: np.ndarray, templates: np.ndarray) -> np.ndarray:
        products *= templates
        return fft.irfft(products, family.length, overwrite_x=True)

    gram = correlate(observed[is_tied[first] + is_tied[second]], pairs)
    sums = correlate(observed[3:].reshape(2, 3, -1)[is_tied], singles[:, None])
    strongest = gram[first == second, : len(family.shifts)].max(1)
    return Scan(family, *_solve(gram, sums, strongest, family.tied, len(family.shifts)))


_pairs = cache(np.triu_indices)


@jit
def _solve(
    pairs: np.ndarray, sums: np.ndarray, strongest: np.ndarray, tied: int, shifts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative least squares by coordinate descent, for `_LANES` shifts at a time.

    `sums` is (template, data or trend, shift), and `strongest` each template's greatest weighted square.

    Each amplitude in use pays the log of its prior's width over its error. For emission that width is the S/N
    that the strongest lines would have, so a weak line seldom explains a strong peak. The sum of the tied
    ones has a Gaussian prior, which counts as one more datum.
    """
    count, prior = len(sums), np.float32(TEMPLATES.tie**-2)
    evidence, amplitudes = np.empty(shifts), np.empty((count, shifts))
    gram, steps = np.ones((count, count, _LANES), np.float32), np.empty(_LANES, np.float32)
    wanted, found = np.zeros((count, _LANES), np.float32), np.empty((count, _LANES), np.float32)
    left, inverse = np.empty((count, _LANES), np.float32), np.empty((count, _LANES), np.float32)
    for start in range(0, shifts, _LANES):
        lanes, first, pair = np.uint64(min(_LANES, shifts - start)), np.uint64(start), 0
        for i in range(count):
            for j in range(i, count):
                added = np.float32(prior * (j < tied) + (1e-6 + _ROUNDING * strongest[i]) * (i == j))
                for k in range(lanes):
                    at = first + k
                    trend = sums[i, 1, at] * sums[j, 1, at] + sums[i, 2, at] * sums[j, 2, at]
                    gram[i, j, k] = pairs[pair, at] - trend + added
                for k in range(_LANES):
                    gram[j, i, k] = gram[i, j, k]
                pair += 1
            for k in range(lanes):
                wanted[i, k] = sums[i, 0, first + k] + np.float32(prior * (i < tied))
            for k in range(_LANES):
                left[i, k], found[i, k], inverse[i, k] = wanted[i, k], 0, np.float32(1) / gram[i, i, k]
        for _ in range(_SWEEPS if count > 1 else 1):
            for i in range(count):
                for k in range(_LANES):
                    steps[k] = max(left[i, k] * inverse[i, k], -found[i, k])
                    found[i, k] += steps[k]
                for j in range(count):
                    for k in range(_LANES):
                        left[j, k] -= steps[k] * gram[i, j, k]
        for k in range(lanes):
            gain, cost = -np.float64(prior) * (tied > 0), 1.0
            for i in range(count):
                gain += np.float64(found[i, k]) * (wanted[i, k] + left[i, k])
                if found[i, k] > 0:
                    cost *= gram[i, i, k] / prior if i < tied else 7 * (1 + found[i, k] ** 2 * strongest[i])
                amplitudes[i, first + k] = found[i, k]
            evidence[first + k] = (gain - np.log(cost)) / 2
    return evidence, amplitudes
