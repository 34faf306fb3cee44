"""How much a cleaned optical cube scatters at the scale of a line: by plane, over the field, and on stars."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.numerics.filters import bin_weighted
from cubeflow.core.numerics.jit import jit_reordered
from cubeflow.core.numerics.robust import APART, MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import steady
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import TYPICAL_PLANES, SeeingFilters
from cubeflow.optical.tuning import NOISE

_LAGS = 5
_RUN, _RUNS = 16, 4  # planes in a sample for the correlations, and samples in a patch
MEAN_TROUGH, _TROUGH_SCATTER = 0.3989, 1.46  # the mean of max(-n, 0) for unit noise, and its relative scatter


class Troughs(NamedTuple):
    """How far a patch of the filtered cube reaches below zero, where emission lines add nothing."""

    by_plane: np.ndarray  # the summed trough in blank sky and its count, in bins of TYPICAL_PLANES
    by_pixel: np.ndarray  # likewise everywhere; and the scatter of the unfiltered voxels, times that count
    products: np.ndarray  # lagged, and their counts


def measure_troughs(
    filters: SeeingFilters, block: np.ndarray, weights: np.ndarray, light: np.ndarray, box: Box, core: Box
) -> Troughs:
    """Of a cleaned block in σ. `light` is its continuum in σ, and `weights` go as its planes' 1 / σ."""
    inner, planes = core.within(box)[1:], np.arange(box.start[0], box.stop[0], TYPICAL_PLANES)
    known = np.isfinite(light)
    bright = filters.brightness(light[None], planes[[len(planes) // 2]])[0, 0]
    faint = _faint(bright, known)[inner]
    binned = np.empty(box.coarsen((TYPICAL_PLANES, 1, 1)).shape, "float32")
    bin_weighted(block, _binned(weights).ravel().astype("float32"), (TYPICAL_PLANES, 1, 1), binned)
    filtered, corner = next(filters.apply(binned, planes)), (inner[0].start, inner[1].start)
    by_plane, (trough, count) = _trough_sums(
        binned, filtered, corner, 1 / filters.coverage(known)[0][inner], faint
    )
    products, steps, negatives = np.zeros((2, 3, _LAGS)), [], []
    for start in np.unique(np.linspace(0, max(len(block) - _RUN, 0), _RUNS).astype(int)):
        sample = block[start : start + _RUN, *inner]
        steps.append(abs(sample[APART:] - sample[:-APART]))
        negatives.append(np.where(sample < 0, -sample, np.nan))
        used = (abs(sample) < 5) & faint
        products += [_lagged(np.where(used, sample, 0)), _lagged(used)]
    # In a few planes a line raises most steps, but leaves the negative voxels alone.
    step, negative = (np.nan_to_num(first_axis_median(np.concatenate(each))) for each in (steps, negatives))
    white = MAD_TO_SIGMA * np.minimum(step / np.sqrt(2), negative)
    return Troughs(by_plane, np.array([trough, count, white * count]), products)


@jit_reordered
def _trough_sums(
    binned: np.ndarray, filtered: np.ndarray, corner: tuple[int, int], gains: np.ndarray, faint: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The summed troughs and their count, by plane where `faint` and by pixel. Maps start at `corner`."""
    (ny, nx), zero = gains.shape, np.float32(0)
    by_plane, by_pixel = np.zeros((2, len(binned))), np.zeros((2, ny, nx), np.float32)
    for z in range(len(binned)):
        for y in range(ny):
            before, after = binned[z, corner[0] + y, corner[1] :], filtered[z, corner[0] + y, corner[1] :]
            total = count = zero
            for x in range(nx):
                valid, counted = np.float32(before[x] != 0), np.float32(faint[y, x])
                trough = max(-after[x], zero) * valid * gains[y, x]
                by_pixel[0, y, x] += trough
                by_pixel[1, y, x] += valid
                total += trough * counted
                count += valid * counted
            by_plane[0, z] += total
            by_plane[1, z] += count
    return by_plane, by_pixel


def with_scatter(noise: OpticalNoise, filters: SeeingFilters, sums: Troughs) -> OpticalNoise:
    """Complete a noise model, from the troughs of the whole cube."""
    assert noise.sky is not None
    by_plane, by_pixel, products = sums
    if not by_plane[0].any():
        raise CubeflowError("the cube shows no noise: it is blank, constant or masked")
    weights = noise.segment_weights
    levels = np.sqrt(noise.sky.patch[0] / np.maximum(weights, 1e-9 * weights.max()))
    noise = replace(noise, correlation=_correlation(*products))
    bright = filters.brightness(noise.continuum / noise.field, noise.segment_middles)[0]
    bright = np.sqrt(((bright / levels[:, None, None]) ** 2).mean(0))
    faint, area = _faint(bright, np.isfinite(noise.field)), 1.5 * filters.fwhm**2
    along = noise.variance_of_sum(_binned((noise.filled > 0) * noise.sigma.min() / noise.sigma), (0,))
    predicted = filters.sigma(noise)[0, ::TYPICAL_PLANES] * np.sqrt(along)
    excess = _excess(noise, by_plane[0] / np.maximum(predicted, 1e-30), by_plane[1], area)
    level = by_pixel[0, faint].sum() / by_pixel[1, faint].sum()
    patchiness, roughness = _by_pixel(
        by_pixel[0] / level, by_pixel[1], faint, bright * MEAN_TROUGH / level, area
    )
    # A few spaxels may have a variance that is far too small.
    white = by_pixel[2] / np.maximum(by_pixel[1], 1)
    understated = ndimage.maximum_filter(white * (white > NOISE.understated) * faint, 5)
    patchiness = np.maximum(patchiness, understated, dtype="float32")
    return replace(noise, excess=excess, patchiness=patchiness, roughness=roughness)


def _faint(bright: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return valid & (bright <= max(NOISE.faint, np.median(bright[valid]) if valid.any() else 0))


def _binned(weights: np.ndarray) -> np.ndarray:
    """Rows of TYPICAL_PLANES weights, each of unit norm."""
    rows = np.pad(weights, (0, -len(weights) % TYPICAL_PLANES)).reshape(-1, TYPICAL_PLANES)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _lagged(block: np.ndarray) -> np.ndarray:
    """Σ of the products by (axis, lag). Zeros after each row and plane make each a product of two vectors."""
    padded = np.zeros(np.add(block.shape, _LAGS), "float32")
    padded[*map(slice, block.shape)] = block
    line, size = padded.ravel(), len(block) * padded[0].size
    strides = np.array(padded.strides) // padded.itemsize
    return np.array([[line[:size] @ line[lag * step :][:size] for lag in range(_LAGS)] for step in strides])


def _correlation(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The correlation by lag, as far as it is significant. The measured excess takes up the rest."""
    covariance = sums / np.maximum(counts, 1)
    correlation = covariance / np.maximum(covariance[:, :1], 1e-30)
    significant = np.cumprod(correlation > np.maximum(3 / np.sqrt(counts + 1), 0.015), axis=1)
    return np.where(np.arange(_LAGS) == 0, 1, correlation * significant)


def _excess(noise: OpticalNoise, trough: np.ndarray, count: np.ndarray, area: float) -> np.ndarray:
    """Only the sky may raise a plane's scatter much: elsewhere that is a source's doing."""
    used = np.flatnonzero(trough > 0)
    errors = 1.2 * _TROUGH_SCATTER * np.sqrt(area / count[used])
    level, trend = steady(
        np.log(trough[used] / count[used] / MEAN_TROUGH), errors, int(max(41, 1e5 * np.median(errors) ** 2))
    )
    z, centres = np.arange(noise.shape[0]), (used + 0.5) * TYPICAL_PLANES - 0.5
    level, trend = (np.exp(np.interp(z, centres, each)) for each in (level, trend))
    trend = np.maximum(trend, 0.98)  # removing the continuum takes no more than this
    return np.clip(level, trend, trend * (1.5 + 2 * noise.strength))


def _by_pixel(
    trough: np.ndarray, count: np.ndarray, faint: np.ndarray, bright: np.ndarray, area: float
) -> tuple[np.ndarray, np.ndarray]:
    """The patchiness, and the roughness ε from scatter² = patchiness² + (ε × bright)²."""
    width = 2 * round(3 * np.sqrt(area)) + 1
    total, samples = (
        width**2 * ndimage.uniform_filter(v * faint, width, mode="constant") for v in (trough, count)
    )
    samples = np.maximum(samples, 1)
    patchiness = np.maximum(total / samples - 2 * _TROUGH_SCATTER * np.sqrt(area / samples), 1)
    square = (trough / np.maximum(count, 1)) ** 2
    error = 2 * _TROUGH_SCATTER * np.maximum(square, 1) / np.sqrt(np.maximum(count, 1))
    trust = (2 * NOISE.roughness**2 * bright**2 / np.minimum(error, 1)) ** 2
    measured = (square - patchiness**2) / np.maximum(bright, 1e-3) ** 2
    roughness = np.sqrt(np.maximum((NOISE.roughness**2 + trust * measured) / (1 + trust), 0))
    return patchiness.astype("float32"), roughness.astype("float32")
