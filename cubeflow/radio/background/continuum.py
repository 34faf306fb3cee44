"""Continuum sources and their residuals, each as one spectrum times one small map."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from cubeflow.core.numerics.filters import FWHM, correlate, gaussian_taps
from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median
from cubeflow.radio.background.lines import line_free
from cubeflow.radio.background.spectrum import Band, fit_baseline, mode_counts
from cubeflow.radio.background.tuning import FOLLOW_UP, SOURCE_SNR
from cubeflow.radio.background.waves import coarse_step, combine

_SMOOTHING = 0.6  # beams; less than a matched filter's 1, since the noise is itself smooth
_LARGEST = 10  # beams, from a source's peak
_ROUNDS = 6  # each takes what the last left of bright or extended sources


class Source(NamedTuple):
    """In a patch."""

    corner: tuple[int, int]
    spectrum: np.ndarray  # by channel
    image: np.ndarray
    inflation: np.ndarray  # of each pixel's noise; 0 outside the source


def smoothed(planes: np.ndarray, beam: float, step: int | None = None) -> np.ndarray:
    """So that a point source stands out, at every `step`-th pixel; by default on the coarse cells."""
    taps = gaussian_taps(_SMOOTHING * beam / FWHM)
    return correlate(planes, taps, taps, step or coarse_step(beam))


def _spectra_around(planes: np.ndarray, y: int, x: int, beam: float) -> np.ndarray:
    """The `smoothed` spectra of the pixels that are nearer to a cell than the next cells are."""
    step = coarse_step(beam)
    rows, columns = _grown(np.s_[y : y + 1, x : x + 1], 2, step)
    y, x = y * step - rows.start, x * step - columns.start
    near = _grown(np.s_[y : y + 1, x : x + 1], step - 1)
    return smoothed(planes[:, rows, columns].copy(), beam, 1)[:, *near].reshape(len(planes), 1, -1)


def fit_continuum(
    planes: np.ndarray, smooth: np.ndarray, good: np.ndarray, band: Band, beam: float
) -> list[Source]:
    """Find the continuum in planes of even noise, and subtract it from them and from their `smoothed` copy.

    The planes hold zeros where they are not `good`.
    """
    step = coarse_step(beam)
    covered = good[:, ::step, ::step].any(0)
    modes = combine(band.modes, smooth)
    sample = modes[:, *np.argwhere(covered)[:: 1 + covered.sum() // 2048].T]
    if not sample.size or not (spread := MAD_TO_SIGMA * first_axis_median(abs(sample).T)).all():
        return []
    unit, counts = np.median(spread[: len(spread) // 2]), mode_counts(len(spread))
    chance = FOLLOW_UP / 100
    limits = np.r_[special.chdtri(counts, chance), special.chdtri(1, chance / len(spread))].astype("float32")
    gains = (np.maximum(spread, unit) ** -2).astype("float32")
    excess = _excess(modes, gains, counts, limits) * covered
    del modes
    sources: list[Source] = []
    changed = covered
    for _ in range(_ROUNDS):
        peaks = np.argwhere((excess > 1) & (excess == ndimage.maximum_filter(excess, 3)) & changed)
        changed = np.zeros_like(covered)
        for y, x in peaks[np.argsort(-excess[*peaks.T], kind="stable")]:
            weights = band.weights * good[:, y * step, x * step]
            if excess[y, x] <= 1 or (weights > 0).sum() < 4:
                continue
            spectra = _spectra_around(planes, y, x, beam)  # a source between two cells is weak in both
            spectrum = spectra[:, 0, _excess(combine(band.modes, spectra), gains, counts, limits).argmax()]
            if (baseline := fit_baseline(spectrum.astype(float) / unit, weights, band)) is None:
                continue
            shape = baseline.coefficients @ band.modes
            cells = _extent(smooth, y, x, shape / np.linalg.norm(shape) / unit, beam / step)
            pixels = _grown(cells, 0, step)
            used = good[:, *pixels] * (band.weights * baseline.free).astype("float32")[:, None, None]
            image = _image(planes[:, *pixels], smooth[:, *cells] / unit, used, shape, band.widest, step)
            if not image.any():
                continue
            planes[:, *pixels] -= np.multiply.outer(shape.astype("float32"), image) * good[:, *pixels]
            cells, around = _grown(cells, 2), _grown(cells, 4)
            inner = [slice(a.start - b.start, a.stop - b.start) for a, b in zip(cells, around, strict=True)]
            smooth[:, *cells] = smoothed(planes[:, *_grown(around, 0, step)].copy(), beam)[:, *inner]
            excess[cells] = _excess(combine(band.modes, smooth[:, *cells]), gains, counts, limits)
            changed[cells] = True
            share = abs(image) / abs(image).max()
            inflation = np.sqrt(1 + (baseline.inflation**2 - 1) * share)
            inside = (abs(image) * np.linalg.norm(shape) > 3 * unit) | (share > 0.5)
            corner = pixels[0].start, pixels[1].start
            sources.append(Source(corner, baseline.coefficients @ band.spectra, image, inflation * inside))
    return sources


def _grown(cells: tuple[slice, ...], margin: int, step: int = 1) -> tuple[slice, ...]:
    return tuple(slice(max(each.start - margin, 0) * step, (each.stop + margin) * step) for each in cells)


def _extent(smooth: np.ndarray, y: int, x: int, shape: np.ndarray, beam: float) -> tuple[slice, ...]:
    """The cells around one that score significantly with the weights `shape`, and a beam more."""
    near = _grown(np.s_[y : y + 1, x : x + 1], round(_LARGEST * beam))
    scores = abs(np.tensordot(shape, smooth[:, *near], 1))
    centre = y - near[0].start, x - near[1].start
    labels, _ = ndimage.label(scores >= min(scores[centre], SOURCE_SNR))
    own = ndimage.find_objects(labels)[labels[centre] - 1]
    cells = tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(own, near, strict=True))
    return _grown(cells, int(np.ceil(beam)))


def _image(
    planes: np.ndarray, smooth: np.ndarray, weights: np.ndarray, shape: np.ndarray, widest: int, step: int
) -> np.ndarray:
    """How much of a spectrum's `shape` each pixel holds, between the lines of that pixel."""
    spectra, own = (
        np.ascontiguousarray(each.reshape(len(shape), -1).T, float)
        for each in (smooth, weights[:, ::step, ::step])
    )
    free = np.transpose([line_free(*pair, shape, widest) for pair in zip(spectra, own, strict=True)]).reshape(
        smooth.shape
    )
    weights = weights * free.repeat(step, 1).repeat(step, 2)[:, : planes.shape[1], : planes.shape[2]]
    total, weight = np.tensordot(shape, weights * planes, 1), np.tensordot(shape**2, weights, 1)
    return (total / np.where(weight > 0.02 * shape @ shape, weight, np.inf)).astype("float32")


@jit
def _excess(modes: np.ndarray, gains: np.ndarray, counts: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """By pixel, the power in the first `counts` modes or, last, in any one, over its limit: the greatest."""
    excess, total = np.zeros(modes[0].size, np.float32), np.zeros(modes[0].size, np.float32)
    test = 0
    for at in range(len(modes)):
        image, gain, single, together = modes[at].ravel(), gains[at], 1 / limits[-1], np.float32(0)
        if test < len(counts) and at + 1 == counts[test]:
            together, test = np.float32(1 / limits[test]), test + 1
        for i in range(len(total)):
            power = gain * image[i] ** 2
            total[i] += power
            excess[i] = max(excess[i], total[i] * together, power * np.float32(single))
    return excess.reshape(modes.shape[1:])
