"""The shadow of a bright source along a dish's scans.

A bandpass that is estimated from the scan itself holds part of the source. That part is missing for some
way on either side, and under the source too. So a shadow is the source, smeared along a line and negated.
"""

import itertools

import numpy as np
from scipy import fft, ndimage

from cubeflow.core.numerics.filters import FWHM
from cubeflow.radio.background.bursts import best_streak
from cubeflow.radio.background.source_mask import negative_sigma
from cubeflow.radio.background.tuning import MASK_SNR, OUTLIER


def _smeared(transforms: np.ndarray, side: int, angle: float, length: float) -> np.ndarray:
    cycles = fft.fftfreq(side)[:, None] * np.sin(angle) + fft.rfftfreq(side) * np.cos(angle)
    return fft.irfft2(transforms * np.sinc(length * cycles).astype("float32"), (side, side))


def find_shadow(
    block: np.ndarray, image: np.ndarray, y: int, x: int, beam: float, area: float
) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray] | None:
    """The pixels, spectra and maps of the shadow of the source at a pixel, if it has one.

    `image` sums the source's channels of the normalised `block`. Its noise correlates over `area` pixels.
    """
    sigma, smooth = negative_sigma(image[None])[0], ndimage.gaussian_filter(image, beam / 2 / FWHM)
    bright = ndimage.binary_dilation(smooth > OUTLIER * sigma, iterations=round(beam))
    labels, outside = ndimage.label(bright)[0], np.where(bright, np.float32(0), image / sigma)
    angle, _, first, last = best_streak(-outside, y, x, beam)
    if not labels[y, x] or not (half := max(-first, last)):
        return None
    own = labels == labels[y, x]
    extent = ndimage.find_objects(own.view("int8"))[0]
    margins = np.ceil(1.3 * half * abs(np.array([np.sin(angle), np.cos(angle)])) + beam).astype(int)
    pixels = tuple(
        slice(max(each.start - n, 0), each.stop + n) for each, n in zip(extent, margins, strict=True)
    )
    own, outside, free = own[pixels], outside[pixels], (~bright & (image != 0))[pixels]
    side = fft.next_fast_len(max(own.shape) + round(1.3 * half), real=True)
    emission, inner = (
        fft.rfft2(image[pixels] * own / sigma, (side, side)),
        np.s_[..., : len(own), : own.shape[1]],
    )

    def fit(line: tuple[float, float]) -> tuple[float, float]:
        """The significance of the shadow along a line of some (angle, length), and its share of the flux."""
        template = _smeared(emission, side, *line)[inner] * free
        total, weight = -(template * outside).sum(), (template**2).sum() + 1e-30
        return total / np.sqrt(weight * area), total / weight

    line = angle, 2 * half
    if fit(line)[0] < MASK_SNR:
        return None
    for step in 0.1, 0.03:
        turns = itertools.product(
            line[0] + step * np.arange(-2, 3) / 2, line[1] * (1 + step * np.arange(-2, 3))
        )
        line = max(turns, key=fit)
    share = fit(line)[1]
    # A bowl is negative in every direction, and no shadow takes more than the whole flux.
    if share > 1.5 or _is_round(
        outside, free, _smeared(emission, side, line[0] + np.pi / 2, line[1])[inner], share
    ):
        return None
    planes = np.nan_to_num(block[:, *pixels]) * own
    spectra, values, maps = np.linalg.svd(planes[:, own], full_matrices=False)
    kept = values > np.sqrt(area * len(planes)) + np.sqrt(own.sum())  # the greatest that noise gives
    images = np.zeros((kept.sum(), *own.shape), "float32")
    images[:, own] = values[kept, None] * maps[kept]
    return pixels, spectra.T[kept], -share * _smeared(fft.rfft2(images, (side, side)), side, *line)[inner]


def _is_round(outside: np.ndarray, free: np.ndarray, across: np.ndarray, share: float) -> bool:
    return bool(-(across * outside).sum() > share / 2 * (across**2 * free).sum())
