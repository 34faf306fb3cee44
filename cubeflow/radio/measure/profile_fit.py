"""Fit a Gaussian or a busy function to a line's profile.

The busy function (Westmeier et al. 2014) is a box with rounded edges times a parabola, which gives the two
horns. Here both edges have one slope. With d = channel - centre, the models are

    Gaussian: height × exp(-d² / 2σ²)
    busy:     Φ((half + d) / σ) × Φ((half - d) / σ) × (height + tilt × d + trough × d²)

A search fits thousands of short spectra, so the fit is compiled.
"""

import math
from typing import NamedTuple

import numpy as np

from cubeflow.core.numerics.correlation import sum_variance
from cubeflow.core.numerics.jit import jit

CENTRE, HEIGHT, SIGMA, HALF, TILT, TROUGH = range(6)  # the parameters; a Gaussian has the first three
MEASURES = ("z", "peak", "flux", "w50", "w20")  # what is measured on the fitted curve, in channels
_PADDING = 2  # empty channels on each side, which tell the fit that the line ends within its mask
_LEAST_SIGMA = 0.3  # channels; a sharper edge falls between two samples
_ROUNDS, _SAMPLES = 40, 128


class Profile(NamedTuple):
    """A fitted line."""

    kind: str  # "gaussian" or "busy"
    curve: np.ndarray  # at the spectrum's channels
    measures: np.ndarray  # the MEASURES
    response: np.ndarray  # (measure, channel): how a change in one channel changes each measure


def fit_profile(
    spectrum: np.ndarray, sigma: np.ndarray, usable: np.ndarray, lags: np.ndarray
) -> Profile | None:
    """The Gaussian, unless the Bayesian information criterion favours the busy function; None for no line.

    `sigma` is the noise, and `lags` its correlation. The fit bridges the channels that are not `usable`. The
    others count alike, since those in which a mask is small have little noise, but also miss the most flux.
    """
    if not (usable.sum() > 1 and 0 < (top := spectrum[usable].max()) < np.inf and spectrum.sum() > 0):
        return None
    data, weights = np.zeros(len(spectrum) + 2 * _PADDING), np.ones(len(spectrum) + 2 * _PADDING)
    inner = slice(_PADDING, -_PADDING)
    data[inner], weights[inner] = np.where(usable, spectrum / top, 0), usable
    variance = sum_variance(sigma, lags) / usable.sum()
    penalty = 3 * math.log(usable.sum()) * variance / top**2 if usable.sum() > 6 else np.inf
    count, curve, measures, response = _best_fit(data, weights, penalty)
    if not np.isfinite(measures).all():
        return None
    measures[0] -= _PADDING
    units = np.array([1, top, top, 1, 1])
    kind = "busy" if count > 3 else "gaussian"
    return Profile(kind, top * curve[inner], units * measures, units[:, None] / top * response[:, inner])


@jit
def _best_fit(data: np.ndarray, weights: np.ndarray, penalty: float) -> tuple:
    first, last = _quantile(data, 0.1), _quantile(data, 0.9)
    centre, span = (first + last) / 2, max(last - first, 1.0)
    p = np.array([centre, data.sum() / span, span / 2.56])  # 80% of a Gaussian lies within 2.56 σ
    squares = _fit(p, data, weights)
    if squares > penalty:
        busy = np.array([centre, 0.8 * data.sum() / span, max(span / 12, 0.6), 0.6 * span, 0.0, 0.0])
        if _fit(busy, data, weights) < squares - penalty:
            p = busy
    curve, slopes = np.empty(len(data)), np.empty((len(p), len(data)))
    for n in range(len(data)):
        curve[n] = _value(p, float(n), slopes[:, n])
    # To first order a change in the data moves p by (J Jᵀ)⁻¹ J, and the measures follow p.
    measures, response = _measures(p), np.zeros((5, len(data)))
    normal, gradients = _normal(slopes, weights, 1e-7), np.empty((5, len(p)))
    for i in range(len(p)):
        nudged, step = p.copy(), 1e-4 / math.sqrt(normal[i, i])
        nudged[i] += step
        for k, moved in enumerate(_measures(nudged)):
            gradients[k, i] = (moved - measures[k]) / step
    for k in range(5):
        for i, share in enumerate(_solve(normal, gradients[k])):
            for n in range(len(data)):
                response[k, n] += share * slopes[i, n] * weights[n]
    return len(p), curve, measures, response


@jit
def _quantile(data: np.ndarray, share: float) -> float:
    """The channel below which that share of the flux lies."""
    left = share * data.sum()
    for n in range(len(data)):
        if data[n] >= left:
            return n - 0.5 + left / data[n]
        left -= data[n]
    return len(data) - 1.0


@jit
def _value(p: np.ndarray, channel: float, slopes: np.ndarray) -> float:
    """The model there. `slopes` gets its derivative by each parameter."""
    d, sigma = channel - p[CENTRE], p[SIGMA]
    if len(p) == 3:
        slopes[HEIGHT] = math.exp(-0.5 * (d / sigma) ** 2)
        value = p[HEIGHT] * slopes[HEIGHT]
        slopes[CENTRE], slopes[SIGMA] = value * d / sigma**2, value * d * d / sigma**3
        return value
    rise, fall = (p[HALF] + d) / sigma, (p[HALF] - d) / sigma
    left, right = 0.5 * math.erfc(-rise / math.sqrt(2)), 0.5 * math.erfc(-fall / math.sqrt(2))
    box, top = left * right, p[HEIGHT] + d * (p[TILT] + d * p[TROUGH])
    steep = top / (sigma * math.sqrt(2 * math.pi))
    by_rise, by_fall = steep * right * math.exp(-0.5 * rise**2), steep * left * math.exp(-0.5 * fall**2)
    slopes[CENTRE] = by_fall - by_rise - box * (p[TILT] + 2 * d * p[TROUGH])
    slopes[SIGMA], slopes[HALF] = -by_rise * rise - by_fall * fall, by_rise + by_fall
    slopes[HEIGHT], slopes[TILT], slopes[TROUGH] = box, box * d, box * d * d
    return box * top


@jit
def _fit(p: np.ndarray, data: np.ndarray, weights: np.ndarray) -> float:
    """Move `p` to the least sum of squares by Levenberg and Marquardt's method, and give that sum."""
    slopes, trial, best, damping = np.empty((len(p), len(data))), p.copy(), np.inf, 0.1
    pull, kept_pull, kept_slopes = np.zeros(len(p)), np.zeros(len(p)), np.zeros(slopes.shape)
    for _ in range(_ROUNDS):
        trial[CENTRE] = min(max(trial[CENTRE], 0), len(data) - 1)
        trial[SIGMA] = min(max(trial[SIGMA], _LEAST_SIGMA), len(data))
        if len(p) > 3:
            trial[HALF] = min(max(trial[HALF], trial[SIGMA]), len(data))
        squares, pull[:] = 0.0, 0.0
        for n in range(len(data)):
            residual = weights[n] * (data[n] - _value(trial, float(n), slopes[:, n]))
            squares += residual**2
            for i in range(len(p)):
                pull[i] += residual * slopes[i, n]
        if squares < best:
            gain, best, damping = best - squares, squares, damping / 5
            for i in range(len(p)):
                p[i] = trial[i]
            if gain < 1e-5 * squares:
                break
            slopes, kept_slopes, pull, kept_pull = kept_slopes, slopes, kept_pull, pull
        else:
            damping *= 8
        for i, move in enumerate(_solve(_normal(kept_slopes, weights, damping), kept_pull)):
            trial[i] = p[i] + move
    return best


@jit
def _normal(slopes: np.ndarray, weights: np.ndarray, damping: float) -> np.ndarray:
    """J Jᵀ, with its diagonal raised."""
    matrix = np.zeros((len(slopes), len(slopes)))
    for i in range(len(slopes)):
        for j in range(i + 1):
            for n in range(len(weights)):
                matrix[i, j] += weights[n] * slopes[i, n] * slopes[j, n]
            matrix[j, i] = matrix[i, j]
        matrix[i, i] = matrix[i, i] * (1 + damping) + 1e-12
    return matrix


@jit
def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Of a small, positive definite system. Numba's own solver takes seconds to compile."""
    matrix, vector = matrix.copy(), vector.copy()
    for i in range(len(vector)):
        for j in range(len(vector)):
            factor = (j != i) * matrix[j, i] / matrix[i, i]
            vector[j] -= factor * vector[i]
            for k in range(len(vector)):
                matrix[j, k] -= factor * matrix[i, k]
    for i in range(len(vector)):
        vector[i] /= matrix[i, i]
    return vector


@jit
def _measures(p: np.ndarray) -> np.ndarray:
    """The MEASURES. The line's channel lies midway between the points at half its peak."""
    reach = 5 * p[SIGMA] + (p[HALF] if len(p) > 3 else 0)
    start, step = p[CENTRE] - reach, 2 * reach / _SAMPLES
    curve, unused, peak = np.empty(_SAMPLES + 1), np.empty(len(p)), 0.0
    for n in range(len(curve)):
        curve[n] = _value(p, start + n * step, unused)
        peak = max(peak, curve[n])
    low, high = _crossings(curve, 0.5 * peak)
    foot, toe = _crossings(curve, 0.2 * peak)
    centre = start + step * (low + high) / 2
    return np.array([centre, peak, step * curve.sum(), step * (high - low), step * (toe - foot)])


@jit
def _crossings(curve: np.ndarray, level: float) -> tuple[float, float]:
    """The first and the last place at which the curve passes a level."""
    first = last = np.nan
    for n in range(len(curve) - 1):
        if (curve[n] > level) != (curve[n + 1] > level):
            last = n + (level - curve[n]) / (curve[n + 1] - curve[n])
            first = last if math.isnan(first) else first
    return first, last
