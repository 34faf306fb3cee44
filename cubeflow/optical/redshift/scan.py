"""Fit a family of templates to a spectrum at each of its redshifts."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from cubeflow.core.numerics.jit import jit
from cubeflow.optical.redshift.templates import Family
from cubeflow.optical.redshift.tuning import TEMPLATES

_SWEEPS = 25
_LANES = 64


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
    """Every sum in the normal equations is a correlation, so a transform gives it at all shifts at once."""
    (values, weights, continuum, trends), (singles, pairs) = spectrum, family.transforms
    is_tied = (np.arange(len(singles)) < family.tied).astype(int)
    scaled = weights * continuum ** np.arange(3)[:, None]

    def correlate(observed: np.ndarray, powers: np.ndarray, templates: np.ndarray) -> np.ndarray:
        products = fft.rfft(observed, family.length).conj()[powers] * templates
        return fft.irfft(products, family.length, overwrite_x=True)[..., : len(family.shifts)]

    first, second = np.triu_indices(len(singles))
    gram = correlate(scaled, is_tied[first] + is_tied[second], pairs)
    sums = correlate(scaled[:2, None] * np.vstack([values, trends]), is_tied, singles[:, None])
    strongest = gram[first == second].max(1)
    return Scan(family, *_solve(*map(np.ascontiguousarray, (gram, sums)), strongest, family.tied))


@jit
def _solve(
    pairs: np.ndarray, sums: np.ndarray, strongest: np.ndarray, tied: int
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative least squares by coordinate descent, for `_LANES` shifts at a time.

    `sums` is (template, data or trend, shift), and `strongest` each template's greatest weighted square.

    Each amplitude in use pays the log of its prior's width over its error. For emission that width is the S/N
    that the strongest lines would have, so a weak line seldom explains a strong peak. The sum of the tied
    ones has a Gaussian prior, which counts as one more datum.
    """
    count, shifts, prior = len(sums), pairs.shape[1], TEMPLATES.tie**-2
    evidence, amplitudes = np.empty(shifts), np.empty((count, shifts))
    gram, steps = np.empty((count, count, _LANES)), np.empty(_LANES)
    wanted, found, left = np.empty((count, _LANES)), np.empty((count, _LANES)), np.empty((count, _LANES))
    for start in range(0, shifts, _LANES):
        lanes, pair = min(_LANES, shifts - start), 0
        for i in range(count):
            for j in range(i, count):
                for k in range(_LANES):
                    at = min(start + k, shifts - 1)
                    value = (
                        pairs[pair, at] - sums[i, 1, at] * sums[j, 1, at] - sums[i, 2, at] * sums[j, 2, at]
                    )
                    gram[i, j, k] = gram[j, i, k] = value + prior * (j < tied) + 1e-6 * (i == j)
                pair += 1
            for k in range(_LANES):
                wanted[i, k] = left[i, k] = sums[i, 0, min(start + k, shifts - 1)] + prior * (i < tied)
                found[i, k] = 0
        for _ in range(_SWEEPS if count > 1 else 1):
            for i in range(count):
                for k in range(_LANES):
                    steps[k] = max(left[i, k] / gram[i, i, k], -found[i, k])
                    found[i, k] += steps[k]
                for j in range(count):
                    for k in range(_LANES):
                        left[j, k] -= steps[k] * gram[i, j, k]
        for k in range(lanes):
            gain, cost = -prior * (tied > 0), 1.0
            for i in range(count):
                gain += found[i, k] * (wanted[i, k] + left[i, k])
                if found[i, k] > 0:
                    cost *= gram[i, i, k] / prior if i < tied else 7 * (1 + found[i, k] ** 2 * strongest[i])
                amplitudes[i, start + k] = found[i, k]
            evidence[start + k] = (gain - np.log(cost)) / 2
    return evidence, amplitudes
