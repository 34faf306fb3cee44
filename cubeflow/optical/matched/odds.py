"""The reliability of an optical cube's peaks, whatever their template."""

import numpy as np

from cubeflow.detection.peak_odds import gaussian_peaks, reliability
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES
from cubeflow.optical.tuning import SEARCH


def noise_peaks(noise: OpticalNoise, threshold: float) -> float:
    """How many peaks of one sign Gaussian noise gives under a typical template."""
    resels = noise.searched_voxels / noise.moffat(noise.shape[0] // 2)[0] ** 2 / TYPICAL_PLANES
    return float(gaussian_peaks(resels, threshold))


def pooled_reliability(
    snr: np.ndarray, threshold: float, predicted: float, slope: float = SEARCH.count_slope
) -> np.ndarray:
    """`reliability` of signed peaks that count as those of one template."""
    index = np.zeros(len(snr), int)
    return reliability(snr, (index, index), threshold, np.array([[predicted]]), np.ones((1, 1)), slope)
