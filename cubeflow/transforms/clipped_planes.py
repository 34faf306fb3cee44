"""The σ-clipped mean and standard deviation of each plane."""

import math

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.smoothing import steady

_ROUNDS = 30
_WINDOW = 31  # planes


@jit
def _clipped(plane: np.ndarray, clip: float, variance_kept: float) -> tuple[float, float, float, float]:
    mean, sigma, count, correlation = 0.0, np.inf, -1, 0.0
    for _ in range(_ROUNDS):
        n, total, squares, products = 0, 0.0, 0.0, 0.0
        for row in plane:
            left = 0.0
            for value in row:
                used = abs(value - mean) < clip * sigma
                offset = value - mean if used else 0.0
                n += used
                total += offset
                squares += offset * offset
                products += offset * left
                left = offset
        if n < 2 or not squares / n > (total / n) ** 2:
            return np.nan, np.nan, 0.0, np.nan
        settled = abs(n - count) <= n // 2000
        mean, sigma = mean + total / n, math.sqrt((squares / n - (total / n) ** 2) / variance_kept)
        count, correlation = n, products / squares
        if settled:
            break
    return mean, sigma, float(count), correlation


def clipped_planes(block: np.ndarray, clip: float) -> np.ndarray:
    """For each plane: the mean, σ, the values kept, and the correlation of neighbours along x.

    σ is that of the Gaussian which, so clipped, has the variance seen. A blank or constant plane gives NaN.
    """
    kept = 1 - clip * math.sqrt(2 / math.pi) * math.exp(-(clip**2) / 2) / math.erf(clip / math.sqrt(2))
    return np.array([_clipped(plane, clip, kept) for plane in np.ascontiguousarray(block, "float32")]).T


def smooth_levels(planes: np.ndarray) -> np.ndarray:
    """The (mean, σ) of `clipped_planes`, each shrunk toward its neighbours' as far as its error allows.

    A small field of a filtered cube holds few independent values, whose scatter would add to the noise.
    """
    mean, sigma, count, correlation = planes
    if not count.any():
        return np.array([mean, sigma])
    # The correlation at each lag, taken to be Gaussian and alike along y. Its sums scale the errors.
    lags = np.clip(np.nanmedian(correlation), 0, 0.99) ** (np.arange(-30, 31) ** 2)
    root = np.sqrt(np.maximum(count, 1))
    log_sigma = steady(np.log(sigma), (lags**2).sum() / (1.3 * root), _WINDOW)[0]
    level = steady(mean, np.exp(log_sigma) * lags.sum() / root, _WINDOW)[0]
    return np.where(count > 0, [level, np.exp(log_sigma)], np.nan)
