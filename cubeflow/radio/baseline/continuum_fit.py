"""Find the spectra that hold continuum, from the means of segments of the band.

Only significant pixels and their neighbours are corrected, since a baseline adds noise of its own.
"""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median

LONG_BAND = 16  # segments; from here on, a galaxy fills a minority of them
_FEWEST_SEGMENTS = 4  # with data
_SIGNIFICANT = 4.7
_WILD, _FEWEST_PIXELS = 3, 30
_RIPPLE_MARGIN = 2.0  # a wide, extended template gathers ripple faster than it gathers noise


def knot_groups(segments: int) -> list[np.ndarray]:
    """The segments behind each knot of the baseline: a short band is trusted only at its two ends."""
    if segments < LONG_BAND:
        return [np.array([0]), np.array([segments - 1])]
    return np.array_split(np.arange(segments), min(segments // 12, 8))


@jit
def knot_basis(positions: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The (position, knot) weights of linear interpolation, continued beyond the outer knots."""
    basis = np.zeros((len(positions), len(knots)))
    if len(knots) == 1:
        return basis + 1
    for at, position in enumerate(positions):
        left = 0
        while left < len(knots) - 2 and knots[left + 1] < position:
            left += 1
        share = (position - knots[left]) / (knots[left + 1] - knots[left])
        basis[at, left], basis[at, left + 1] = 1 - share, share
    return basis


@jit
def pixels_inside(
    y: np.ndarray, x: np.ndarray, top: int, left: int, rows: int, columns: int
) -> tuple[np.ndarray, ...]:
    """Of pixels in row order: which lie in a block, and their rows and columns in it."""
    first, last = np.searchsorted(y, top), np.searchsorted(y, top + rows)
    entries = first + np.flatnonzero((x[first:last] >= left) & (x[first:last] < left + columns))
    return entries, y[entries] - top, x[entries] - left


@jit
def subtract_baselines(block: np.ndarray, y: np.ndarray, x: np.ndarray, baselines: np.ndarray) -> None:
    """Take (z, pixel) baselines from the spectra of some pixels. Flagged zeros stay zero."""
    for z in range(len(block)):
        for at in range(len(y)):
            if block[z, y[at], x[at]] != 0:
                block[z, y[at], x[at]] -= baselines[z, at]


def shared_level(first: float, last: float) -> float:
    """Of the two ends of a band. Emission or interference at one end alone is none."""
    return min(first, last, key=abs) if np.sign(first) == np.sign(last) else 0.0


def fit_continuum(
    levels: np.ndarray, centres: np.ndarray, reach: int, wider_than_a_line: bool
) -> tuple[np.ndarray, ...]:
    """From `segment_levels`, shape (segment, 2, y, x), give (y, x, knots, inflation) of affected pixels.

    `knots` is (pixel, knot), and `inflation` multiplies the pixel's noise to cover what is left.
    """
    with np.errstate(all="ignore"):  # blank spectra
        means, scatter = levels[:, 0], _thermal_scatter(levels[:, 0], levels[:, 1])
        filled = np.flatnonzero(np.isfinite(means).any((1, 2)))
        if len(filled) < _FEWEST_SEGMENTS:
            return (
                np.zeros(0, int),
                np.zeros(0, int),
                np.zeros((0, len(knot_groups(len(means))))),
                np.zeros(0),
            )
        ends, common = filled[[0, -1]], first_axis_median(_few(means).reshape(len(means), -1).T)
        # A small level that the whole field shares is the cube's offset, and is measured as such.
        if (
            abs(shared_level(*common[ends]))
            < 2 * first_axis_median(_few(scatter)[ends].reshape(2, -1).T).min()
        ):
            means = means - np.nan_to_num(common)[:, None, None]
        if len(levels) < LONG_BAND:
            inner = slice(ends[0], ends[1] + 1)
            y, x, knots, inflation = _fit_short(means[inner], scatter[inner], reach, wider_than_a_line)
            return y, x, knots @ knot_basis(centres[[0, -1]], centres[ends]).T, inflation
        return _fit_long(means, scatter, centres, reach)


def without_wild_planes(block: np.ndarray) -> np.ndarray:
    """Blank, in place, the planes whose noise would swamp the mean of the rest."""
    sample = block[:, :: 1 + block.shape[1] // 16, :: 1 + block.shape[2] // 16].reshape(len(block), -1).T
    sample = np.where(np.isfinite(sample) & (sample != 0), sample, np.float32(np.nan))
    spread = first_axis_median(abs(sample - first_axis_median(sample)))
    spread[np.isfinite(sample).sum(0) < _FEWEST_PIXELS] = np.nan
    block[spread > _WILD * first_axis_median(np.where(spread > 0, spread, np.nan))] = np.nan
    return block


def _few(maps: np.ndarray) -> np.ndarray:
    return maps[:, :: 1 + maps.shape[1] // 48, :: 1 + maps.shape[2] // 48]


def _thermal_scatter(means: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The scatter of each mean: its channel-to-channel steps, scaled by what most pixels show."""
    segment = first_axis_median(_few(steps).reshape(len(steps), -1).T)[:, None, None]
    model = segment * first_axis_median(steps / segment)
    ratio = (_few(means) - first_axis_median(_few(means))) / _few(model)
    typical = first_axis_median(abs(np.diff(ratio, axis=0)).ravel()) / np.float32(np.sqrt(2))
    # One channel of interference scatters its segment's mean by more than the steps suggest.
    own = first_axis_median(abs(ratio).reshape(len(ratio), -1).T)
    return model * MAD_TO_SIGMA * np.where(own > 1.3 * typical, own, typical)[:, None, None]


def _fit_long(
    means: np.ndarray, scatter: np.ndarray, centres: np.ndarray, reach: int
) -> tuple[np.ndarray, ...]:
    scores, count, groups = abs(means / scatter), np.isfinite(means).sum(0), knot_groups(len(means))
    # Clipping leaves a galaxy a few segments' worth of say. The mean of min(|N(0, 1)|, 2.5) is 0.794.
    excess = (
        (np.nansum(np.minimum(scores, 2.5), 0) / np.isfinite(scores).sum(0) - 0.794) * np.sqrt(count) / 0.59
    )
    found = excess > _SIGNIFICANT
    # Most segments must agree. In noise the median score is 0.674 ± 0.79 / √count.
    found[found] = first_axis_median(scores[:, found]) > np.minimum(
        0.674 + 3 * 0.79 / np.sqrt(count[found]), 1
    )
    y, x = np.nonzero(ndimage.maximum_filter(found, 2 * reach + 1))
    means, scatter = means[:, y, x], scatter[:, y, x]
    knots = np.array([first_axis_median(means[group]) for group in groups])
    knots = np.nan_to_num(np.where(np.isnan(knots), first_axis_median(knots), knots))
    basis = knot_basis(centres, np.array([centres[group].mean() for group in groups]))
    ripple = np.nan_to_num(MAD_TO_SIGMA * first_axis_median(abs(means - basis @ knots) / scatter))
    return y, x, knots.T, np.sqrt(1.2 + _RIPPLE_MARGIN**2 * np.maximum(ripple**2 - 1, 0))


def _fit_short(
    means: np.ndarray, scatter: np.ndarray, reach: int, wider_than_a_line: bool
) -> tuple[np.ndarray, ...]:
    """A galaxy may fill most of this band, so only what is flat from end to end counts."""
    error, count = first_axis_median(scatter), np.isfinite(means).sum(0)
    weight = np.nansum(np.where(np.isnan(means), 0, (error / scatter) ** 2), 0)
    mean, ends = np.nansum(means * (error / scatter) ** 2, 0) / weight, means[[0, -1]]
    flat = np.nansum(((means - mean) / scatter) ** 2, 0) < count + 1.5 * np.sqrt(2 * count)
    level = abs(ends.mean(0))
    even = abs(ends[0] - ends[1]) < 4 * error + 0.2 * level
    unbroken = np.fmin.reduce(np.sign(ends.sum(0)) * means) > 0.7 * level - 2.5 * error
    found = even & unbroken & (abs(ends).min(0) > 3 * error) & (ends[0] * ends[1] > 0)
    # The outskirts of a galaxy can look flat too, but they are not its peak.
    summit = abs(mean) >= ndimage.maximum_filter(np.nan_to_num(abs(mean)), 2 * reach + 1)
    found |= flat & summit & (abs(mean) * np.sqrt(weight) > 4 * error) & wider_than_a_line
    y, x = np.nonzero(ndimage.maximum_filter(found, 2 * reach + 1))
    means, error, ends = means[:, y, x], error[y, x], ends[:, y, x]
    nearer = np.take_along_axis(ends, np.argmin(np.nan_to_num(abs(ends), nan=np.inf), 0)[None], 0)
    sloped = even[y, x] & (abs(ends[0] - ends[1]) > 4 * error)
    knots = np.where(sloped, ends, np.where(even[y, x], ends.mean(0), nearer))
    # Segments that are free of line emission refine the level.
    rest = means - np.linspace(knots[0], knots[1], len(means))
    free = (abs(rest) < 2.5 * error) | (flat[y, x] & np.isfinite(rest))
    used = np.maximum(free.sum(0), 1)
    knots = knots + np.where(free, rest, 0).sum(0) / used
    return y, x, np.nan_to_num(knots).T, np.sqrt(1 + 3 / used + 2 * sloped)  # the baseline's own error
