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

    gram = correlate(scaled, is_tied[np.array(np.triu_indices(len(singles)))].sum(0), pairs)
    sums = correlate(scaled[:2, None] * np.vstack([values, trends]), is_tied, singles[:, None])
    return Scan(family, *_solve(np.ascontiguousarray(gram), np.ascontiguousarray(sums), family.tied))


@jit
def _solve(pairs: np.ndarray, sums: np.ndarray, tied: int) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative least squares by coordinate descent, for `_LANES` shifts at a time.

    `sums` is (template, data or trend, shift). Each amplitude in use pays the log of its prior's width over
    its error. For emission that width is the S/N that the strongest lines would have, so a weak line seldom
    explains a strong peak. The sum of the tied ones has a Gaussian prior, which counts as one more datum.
    """
    count, shifts, prior = len(sums), pairs.shape[1], TEMPLATES.tie**-2
    evidence, amplitudes = np.empty(shifts), np.empty((count, shifts))
    gram, wanted = np.ones((count, count, _LANES)), np.zeros((count, _LANES))
    steps = np.empty(_LANES)
    strongest = [pairs[i * count - i * (i - 1) // 2].max() for i in range(count)]
    for start in range(0, shifts, _LANES):
        lanes, pair = min(_LANES, shifts - start), 0
        for i in range(count):
            for j in range(i, count):
                for k in range(lanes):
                    at = start + k
                    value = (
                        pairs[pair, at] - sums[i, 1, at] * sums[j, 1, at] - sums[i, 2, at] * sums[j, 2, at]
                    )
                    gram[i, j, k] = gram[j, i, k] = value + prior * (j < tied) + 1e-6 * (i == j)
                pair += 1
            wanted[i, :lanes] = sums[i, 0, start : start + lanes] + prior * (i < tied)
        found, left = np.zeros((count, _LANES)), wanted.copy()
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
