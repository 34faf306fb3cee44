"""From samples of wavelet coefficients to a σ for each plane and sky scale."""

import numpy as np

from cubeflow.kernels.lifting import plane_levels
from cubeflow.kernels.smoothing import MAD_TO_SIGMA, steady

_MAD_SCATTER = 1.166  # the relative error of a MAD, times the root of the number of samples
_WINDOW = 31  # planes of one level


def pooled_sigma(patches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """σ by (plane, scale) and the samples a plane, from sizes of shape (plane, scale, sample).

    Noise has coefficients of zero mean, so their median size is the MAD.
    """
    sigma, counts = np.empty(patches[0].shape[:2]), np.empty(len(patches[0]))
    for z in range(len(sigma)):
        sizes = np.concatenate([patch[z] for patch in patches], axis=1)
        counts[z] = count = np.count_nonzero(sizes[0] == sizes[0])
        sizes.partition(count // 2)  # NaN goes last
        sigma[z] = MAD_TO_SIGMA * sizes[:, count // 2]
    return sigma, counts


def steady_bands(sigma: np.ndarray, counts: np.ndarray, levels: int, stride: int) -> np.ndarray:
    """Take the sampling error out of σ(plane, scale), keep what is significant, and fill the gaps.

    A coarse scale has few independent samples, so it is steadied as a ratio to the finest, which has
    many. With no sample at all, the result is NaN.
    """
    index, good = np.arange(len(sigma)), sigma.min(axis=1) > 0
    if not good.any():
        return np.full(sigma.shape, np.nan, "float32")
    logs = np.log(np.where(good[:, None], sigma, np.nan))
    shared = np.maximum(2.0 ** np.arange(sigma.shape[1]) * 1.5 / stride, 1) ** 2  # samples that move as one
    errors = _MAD_SCATTER * np.sqrt(shared / np.maximum(counts, 1)[:, None])
    level, result = plane_levels(len(sigma), levels), np.empty(sigma.shape)
    for band in (level == each for each in np.unique(level)):
        if not good[band].any():
            result[band] = np.transpose([np.interp(index[band], index[good], c) for c in logs[good].T])
            continue
        result[band] = steady(logs[band, 0], errors[band, 0], _WINDOW)[0][:, None]
        for scale in range(1, sigma.shape[1]):
            result[band, scale] += steady(logs[band, scale] - logs[band, 0], errors[band, scale], _WINDOW)[0]
    return np.exp(result).astype("float32")
