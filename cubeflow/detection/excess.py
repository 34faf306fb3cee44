"""How much more a filtered cube scatters than its noise model predicts."""

import numpy as np
from scipy import special

from cubeflow.core.numerics.robust import DEPTH_SCATTER, SIGMA_PER_DEPTH
from cubeflow.core.numerics.smoothing import steady
from cubeflow.detection.scan import NEGATIVE_CLIP, STEPS_PER_SIGMA


def noise_excess(
    negatives: np.ndarray, widths: np.ndarray, strides: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """By how much each (size, width, z) scatters more than the model says, as RFI and ripples make it.

    `negatives` sums what `scan` gives, and `areas` are those of the sizes, in samples.
    """
    excess = np.ones(negatives.shape[:3], "float32")
    for size, width in np.ndindex(negatives.shape[:2]):
        z = np.flatnonzero(negatives[size, width, :, 0] > 0)
        if not len(z):
            continue
        total, count = negatives[size, width, z].T
        per_sample = max(areas[size] / 4, 1)  # a quarter of the rows count
        errors = DEPTH_SCATTER * np.sqrt(per_sample / count)
        window = 21 * int(np.ceil(widths[width] / strides[width]))
        level, _ = steady(np.log(_sigma_of(total / count / STEPS_PER_SIGMA)), errors, window)
        independent = max(min(len(z), window) * strides[width] / widths[width], 1)
        level -= 1.25 * np.median(errors) / np.sqrt(independent)  # what chance alone gives the median
        excess[size, width] = np.interp(np.arange(negatives.shape[2]), z, np.exp(np.maximum(level, 0)))
    return excess


def _sigma_of(mean: np.ndarray) -> np.ndarray:
    """Of the Gaussian whose negative values, cut off at `NEGATIVE_CLIP`, average minus `mean`."""
    sigma = np.geomspace(1e-3, 100, 400)
    cut = NEGATIVE_CLIP / sigma / np.sqrt(2)
    return np.interp(
        mean, -sigma / SIGMA_PER_DEPTH * np.expm1(-(cut**2)) + NEGATIVE_CLIP * special.erfc(cut), sigma
    )
