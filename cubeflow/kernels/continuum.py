"""Find the spectra that hold continuum, from the means of segments of the band.

Only significant pixels and their neighbours are corrected, since a baseline adds noise of its own.
"""

import warnings

import numpy as np
from scipy import ndimage

from cubeflow.kernels.smoothing import MAD_TO_SIGMA

LONG_BAND = 16  # segments; from here on, a galaxy fills a minority of them
_SIGNIFICANT = 4.7
_RIPPLE_MARGIN = 2.0  # a wide, extended template gathers ripple faster than it gathers noise


def knot_groups(segments: int) -> list[np.ndarray]:
    """The segments behind each knot of the baseline: a short band is trusted only at its two ends."""
    if segments < LONG_BAND:
        return [np.array([0]), np.array([segments - 1])]
    return np.array_split(np.arange(segments), min(segments // 12, 8))


def knot_basis(positions: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The (position, knot) weights of linear interpolation, continued beyond the outer knots."""
    basis = np.zeros((len(positions), len(knots)))
    if len(knots) == 1:
        return basis + 1
    left = np.clip(np.searchsorted(knots, positions) - 1, 0, len(knots) - 2)
    share = (positions - knots[left]) / (knots[left + 1] - knots[left])
    basis[np.arange(len(positions)), left], basis[np.arange(len(positions)), left + 1] = 1 - share, share
    return basis


def fit_continuum(levels: np.ndarray, centres: np.ndarray, reach: int) -> tuple[np.ndarray, ...]:
    """From `segment_levels`, shape (segment, 2, y, x), give (y, x, knots, inflation) of affected pixels.

    `knots` is (pixel, knot), and `inflation` multiplies the pixel's noise to cover what is left.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # blank spectra
        return _fit(levels[:, 0], _thermal_scatter(levels[:, 0], levels[:, 1]), centres, reach)


def _median(values: np.ndarray) -> np.ndarray:
    """Along the first axis, ignoring NaN; several times faster than `np.nanmedian`."""
    ordered, count = np.sort(values, axis=0), np.isfinite(values).sum(0, keepdims=True)
    low, high = (
        np.take_along_axis(ordered, np.maximum(at, 0), 0)[0] for at in ((count - 1) // 2, count // 2)
    )
    return (low + high) / 2


def _thermal_scatter(means: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The scatter of each mean: its channel-to-channel steps, scaled by what most pixels show."""
    few = (
        slice(None),
        slice(None, None, 1 + means.shape[1] // 48),
        slice(None, None, 1 + means.shape[2] // 48),
    )
    segment = _median(steps[few].reshape(len(steps), -1).T)[:, None, None]
    model = segment * _median(steps / segment)
    ratio = (means[few] - _median(means[few])) / model[few]
    differences = np.diff(ratio, axis=0)
    return model * MAD_TO_SIGMA * np.nanmedian(abs(differences)) / np.float32(np.sqrt(2))


def _fit(means: np.ndarray, scatter: np.ndarray, centres: np.ndarray, reach: int) -> tuple[np.ndarray, ...]:
    scores, count = means / scatter, np.isfinite(means).sum(0)
    groups = knot_groups(len(means))
    long_band = len(means) >= LONG_BAND
    if long_band:
        # Clipping leaves a galaxy a few segments' worth of say. The mean of min(|N(0, 1)|, 2.5) is 0.794.
        found = (np.nanmean(np.minimum(abs(scores), 2.5), 0) - 0.794) * np.sqrt(count) / 0.59 > _SIGNIFICANT
        found &= _median(abs(scores)) > 1
    else:
        sign = np.sign(scores[0] + scores[-1])
        found = np.minimum(sign * scores[0], sign * scores[-1]) > 3
        found &= np.nanmin(sign * scores, 0) > 1  # a line's two horns leave a gap, and continuum none
    y, x = np.nonzero(ndimage.maximum_filter(found, 2 * reach + 1))
    means, scatter = means[:, y, x], scatter[:, y, x]
    knots = np.array([_median(means[group]) for group in groups])
    knots = np.nan_to_num(np.where(np.isnan(knots), _median(knots), knots))
    if not long_band:
        return y, x, knots.T, np.full(len(y), np.sqrt(1 + len(means) / 2))  # the baseline's own error
    basis = knot_basis(centres, np.array([centres[group].mean() for group in groups]))
    ripple = np.nan_to_num(MAD_TO_SIGMA * _median(abs(means - basis @ knots) / scatter))
    return y, x, knots.T, np.sqrt(1.2 + _RIPPLE_MARGIN**2 * np.maximum(ripple**2 - 1, 0))
