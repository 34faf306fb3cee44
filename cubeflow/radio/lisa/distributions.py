"""Distributions of noise values, their fits, and the joint likelihood along the spectrum."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from cubeflow.core.numerics.filters import boxcar

_OUTLIER_SPREADS = 8  # interquartile ranges above the median; 2 in 10⁵ of Landau noise lies beyond
_MOST_SURPRISE = 1e30  # stands for an impossible value, and keeps float32 sums finite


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
        scaled = (values - shift) / scale
        return -0.5 * (scaled + np.exp(-scaled)) - float(np.log(scale * np.sqrt(2 * np.pi)))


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


def joint_likelihood(
    block: np.ndarray, model: Distribution, modes: np.ndarray, parameters: np.ndarray, window: int
) -> np.ndarray:
    """Sums over `window` planes of -log10(p(value) / p(mode)). Values below the mode, and blanks, add 0."""
    blank = ~np.isfinite(block)
    block[blank] = -np.inf
    for plane, mode, fitted in zip(block, modes.astype("float32"), parameters.tolist(), strict=False):
        with np.errstate(all="ignore"):
            surprise = model.logpdf(mode[None], *fitted) - model.logpdf(np.maximum(plane, mode), *fitted)
        np.clip(surprise, 0, _MOST_SURPRISE, out=plane)
    result = boxcar(block, window, np.full(len(block), 1 / np.log(10), "float32"))
    result[blank] = np.nan
    return result
