"""From samples of wavelet coefficients to a σ for each plane and sky scale."""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.numerics.smoothing import steady
from cubeflow.transforms.wavelets.lifting import plane_levels

_MAD_SCATTER = 1.166  # the relative error of a MAD, times the root of the number of samples
_WINDOW = 31  # planes of one level
_MOST_EXCESS = 1.5  # of a coarse scale's share of the noise, over its share at the finest level


@jit
def _order_statistic(rows: np.ndarray, rank: int) -> np.ndarray:
    """Each row's value of this rank, to one part in 4000, by bisection, which vectorises.

    The rows are the bits of floats without a sign, which sort as the floats do, with NaN last.
    """
    found = np.zeros(len(rows), np.int32)
    for at in range(len(rows)):
        for bit in range(30, 10, -1):
            trial, below = np.int32(found[at] | 1 << bit), np.int32(0)
            for i in range(rows.shape[1]):
                below = np.int32(below + (rows[at, i] < trial))
            if below <= rank:
                found[at] = trial
    return found


def pooled_sigma(patches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """σ by (plane, scale) and the samples a plane, from magnitudes of shape (plane, scale, sample).

    Noise has coefficients of zero mean, so their median magnitude is the MAD.
    """
    sigma, counts = np.empty(patches[0].shape[:2]), np.empty(len(patches[0]))
    for z in range(len(sigma)):
        magnitudes = np.concatenate([patch[z] for patch in patches], axis=1)
        counts[z] = count = np.count_nonzero(~np.isnan(magnitudes[0]))
        sigma[z] = _order_statistic(magnitudes.view("int32"), count // 2).view("float32") if count else np.nan
    return MAD_TO_SIGMA * sigma, counts


def smooth_sigma(sigma: np.ndarray, counts: np.ndarray, levels: int, stride: float) -> np.ndarray:
    """Take the sampling error out of σ(plane, scale), keep what is significant, and fill the gaps.

    A coarse scale has few independent samples, so it is smoothed as a ratio to the finest, which has
    many. With no sample at all, the result is NaN.
    """
    index, good = np.arange(len(sigma)), sigma.min(axis=1) > 0
    if not good.any():
        return np.full(sigma.shape, np.nan, "float32")
    logs = np.log(np.where(good[:, None], sigma, np.nan))
    # The number of neighbouring samples that hold one independent value.
    correlated = np.maximum(2.0 ** np.arange(sigma.shape[1]) * 1.5 / stride, 1) ** 2
    errors = _MAD_SCATTER * np.sqrt(correlated / np.maximum(counts, 1)[:, None])
    level, result = plane_levels(len(sigma), levels), np.empty(sigma.shape)
    for band in (level == each for each in np.unique(level)):
        if not good[band].any():
            result[band] = np.transpose([np.interp(index[band], index[good], c) for c in logs[good].T])
            continue
        result[band] = steady(logs[band, 0], errors[band, 0], _WINDOW)[0][:, None]
        for scale in range(1, sigma.shape[1]):
            result[band, scale] += steady(logs[band, scale] - logs[band, 0], errors[band, scale], _WINDOW)[0]
    if levels and good[level == 1].any():
        _cap_coarse_scales(result, level)
    return np.exp(result).astype("float32")


def _cap_coarse_scales(logs: np.ndarray, level: np.ndarray) -> None:
    """Keep a galaxy that fills the sample from passing for noise.

    The ratio of a coarse scale's σ to the finest scale's is set by the beam, so it is alike at all spectral
    levels. Emission hardly reaches level 1, so the ratio there, in nearby planes, limits that of the others.
    """
    ratios = (logs - logs[:, :1])[level == 1]
    for each in np.unique(level[level > 1]):
        planes = np.flatnonzero(level == each)
        nearby = ndimage.maximum_filter1d(ratios, 2**each, axis=0)[np.minimum(planes // 2, len(ratios) - 1)]
        logs[planes] = np.minimum(logs[planes], logs[planes, :1] + nearby + np.log(_MOST_EXCESS))
