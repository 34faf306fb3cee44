"""Distributions of noise values, their fits, and the joint likelihood along the spectrum."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from cubeflow.core.numerics.jit import jit

_OUTLIER_SPREADS = 8  # interquartile ranges above the median; 2 in 10⁵ of Landau noise lies beyond
_PER_DECADE = np.float32(1 / np.log(10))
_MOST_SURPRISE = np.float32(1e30)  # stands for an impossible value, and keeps float32 sums finite


@runtime_checkable
class Distribution(Protocol):
    """A model of the noise in one channel. Every continuous `scipy.stats` distribution is one."""

    def fit(self, values: np.ndarray, /) -> Any:
        """The parameters that describe a sample."""

    def logpdf(self, values: np.ndarray, /, *parameters: Any, **options: Any) -> np.ndarray:
        """The natural logarithm of the probability density."""


class Gauss:
    """The normal distribution, with parameters (mean, σ)."""

    def fit(self, values: np.ndarray) -> tuple[float, float]:
        for _ in range(3):
            kept = values[abs(values - values.mean()) <= 4 * values.std()]
            if len(kept) == len(values) or not np.ptp(kept):
                break
            values = kept
        return float(values.mean()), float(values.std())

    def logpdf(self, values: np.ndarray, mean: float, sigma: float) -> np.ndarray:
        return -0.5 * np.square((values - mean) / sigma) - float(np.log(sigma * np.sqrt(2 * np.pi)))


class Landau:
    """Moyal's approximation to the Landau distribution, with parameters (shift, scale)."""

    def fit(self, values: np.ndarray) -> tuple[float, float]:
        # By moments, since the pile of zeros that positivity leaves would shrink a likelihood fit onto it.
        scale = float(values.std() * np.sqrt(2) / np.pi)
        return float(values.mean() - scale * (np.euler_gamma + np.log(2))), scale

    def logpdf(self, values: np.ndarray, shift: float, scale: float) -> np.ndarray:
        below = (shift - values) / scale
        return (np.exp(below) - below) * -0.5 - float(np.log(scale * np.sqrt(2 * np.pi)))


def informative(values: np.ndarray) -> np.ndarray:
    """Of sorted values, those that are not the median: nearly all of noise, and few of a sparse channel."""
    return values[values != values[len(values) // 2]] if len(values) else values


def _quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """Of sorted values, which `numpy.quantile` would partition again."""
    below, beyond = np.divmod(np.multiply(shares, len(values) - 1), 1)
    low, high = (values.take(below.astype(int) + step, mode="clip") for step in (0, 1))
    return low + beyond * (high - low)


def fit_sample(model: Distribution, values: np.ndarray) -> np.ndarray:
    """The likeliest of some sorted, varied values, followed by the parameters fitted without outliers."""
    low, middle, high = _quantiles(informative(values), 0.25, 0.5, 0.75)
    if high > low:
        reach = _OUTLIER_SPREADS * (high - low) + abs(middle - _quantiles(values, 0.5)[0])
        values = values[
            np.searchsorted(values, middle - reach) : np.searchsorted(values, middle + reach, "right")
        ]
    parameters = [float(each) for each in np.ravel(model.fit(values))]
    with np.errstate(all="ignore"):
        density = model.logpdf(values, *parameters)
    finite = np.isfinite(density)
    return np.array([values[finite][density[finite].argmax()] if finite.any() else np.nan, *parameters])


@jit
def _raise_to(mode: np.float32, sign: np.float32, values: np.ndarray, out: np.ndarray) -> None:
    """The signed values, with the mode in place of blanks and of all below it."""
    for i in range(len(values)):
        value = sign * values[i]
        out[i] = value if (value > mode) & (value < np.inf) else mode


@jit
def _surprise(most: float, density: np.ndarray, out: np.ndarray) -> None:
    """How far each log density lies below the mode's. NaN stays."""
    for i in range(len(out)):
        value = np.float32(most - density[i])
        out[i] = np.float32(0) if value < 0 else _MOST_SURPRISE if value > _MOST_SURPRISE else value


@jit
def _sum_window(ring: np.ndarray, oldest: int, values: np.ndarray, out: np.ndarray) -> None:
    """Sum a ring of planes in the order of their channels, in decades, with blanks where `values` has."""
    out[:] = 0
    for at in range(oldest, oldest + len(ring)):
        plane = ring[at % len(ring)]
        for i in range(len(out)):
            out[i] += plane[i]
    for i in range(len(out)):
        out[i] = out[i] * _PER_DECADE if abs(values[i]) < np.inf else np.float32(np.nan)


def likelihood_planes(
    block: np.ndarray, model: Distribution, modes: np.ndarray, parameters: np.ndarray, window: int, sign: int
) -> Iterator[np.ndarray]:
    """Sums over `window` planes of -log10(p(sign × value) / p(mode)).

    Values below the mode, and blanks, add 0. Planes are made one at a time, so that they stay in the cache,
    and each overwrites the last. A plane of the block is not read again once its result has been given.
    """
    planes, modes = block.reshape(len(block), -1), modes.astype("float32")
    window = min(window, 2 * len(block) - 1)  # a wider one holds no more of the block
    ring, out = np.zeros((window, planes.shape[1]), "float32"), np.empty_like(planes[0])
    ahead = (window - 1) // 2
    for z in range(len(block) + ahead):
        if z < len(block):
            _raise_to(modes[z], np.float32(sign), planes[z], out)
            with np.errstate(all="ignore"):
                most, density = (
                    model.logpdf(each, *parameters[z].tolist()) for each in (modes[z, None], out)
                )
            _surprise(most[0], density, ring[z % window])
        else:
            ring[z % window] = 0
        if z >= ahead:
            _sum_window(ring, z + 1, planes[z - ahead], out)
            yield out.reshape(block.shape[1:])
