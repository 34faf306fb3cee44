"""The voxels that a fit of the background must leave out."""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.filters import boxcar, correlate
from cubeflow.core.numerics.robust import SIGMA_PER_DEPTH
from cubeflow.core.numerics.smoothing import bin_map
from cubeflow.radio.background.tuning import MASK_SNR, SOURCE_SNR

_WIDTHS = (1, 3, 9)  # planes
_OCTAVES = 4  # of size on the sky, from one beam
_TAPS = np.array([1, 2, 1], "float32")


def source_mask(block: np.ndarray, beam: float, is_raw: bool) -> np.ndarray:
    """Where smoothing on any scale shows emission, with a margin. The block holds zeros for blanks.

    The scatter is that of the negative values, so stripes and baselines, which have both signs, raise it
    and are not masked. Each scale sees only what the finer ones left.

    While the background `is_raw`, not yet fitted, only what is twice as strong counts, lest one of its own
    crests be kept as a source. Absorption counts only then, since a fit leaves dips beside each source.
    """
    step = max(round(beam / 2), 1)
    cells, masks = bin_map(block, step), []
    for octave in range(_OCTAVES):
        if octave and min(cells.shape[1:]) < 4:
            break
        smooth, mask = correlate(cells, _TAPS, _TAPS), np.zeros(cells.shape, bool)
        for width in _WIDTHS:
            scores = boxcar(smooth, width, np.ones(len(smooth), "float32"))
            limit = MASK_SNR * (1 + is_raw) * negative_sigma(scores)[:, None, None]
            bright = (abs(scores) if is_raw and not octave else scores) > limit
            if bright.any():
                if octave:  # the outskirts of a large source
                    bright = ndimage.binary_propagation(bright, mask=scores > limit / 2)
                mask |= _grown(bright, 0, width // 2 + 1)
                smooth[bright] = 0
        masks.append(mask := _grown(_grown(mask, 1, 1), 2, 1))
        cells = bin_map(np.where(mask, np.float32(0), cells), 2)
    mask = masks.pop()
    for finer in reversed(masks):
        mask = finer | _enlarged(mask, 2, finer.shape)
    return _enlarged(mask, step, block.shape)


def negative_sigma(planes: np.ndarray) -> np.ndarray:
    """Each plane's σ, and no less than is typical. Deep absorption counts little."""
    sample = planes[:, :: 1 + planes.shape[1] // 32].reshape(len(planes), -1)
    depths, counts = np.maximum(-sample, 0), np.maximum((sample < 0).sum(1), 1)
    means = np.minimum(depths, SOURCE_SNR * (depths.sum(1) / counts)[:, None]).sum(1) / counts
    typical = np.median(means[means > 0]) if means.any() else np.inf
    return SIGMA_PER_DEPTH * np.maximum(means, typical)


def _grown(mask: np.ndarray, axis: int, reach: int) -> np.ndarray:
    wide = mask.copy()
    source, target = mask.swapaxes(0, axis), wide.swapaxes(0, axis)
    for shift in range(1, reach + 1):
        target[shift:] |= source[:-shift]
        target[:-shift] |= source[shift:]
    return wide


def _enlarged(mask: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    return mask.repeat(factor, 2)[..., : shape[2]].repeat(factor, 1)[:, : shape[1]]
