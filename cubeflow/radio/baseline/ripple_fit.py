"""A zero level that changes from channel to channel, alike over the field.

Steps and standing waves are told from emission by that likeness: the sky has structure, and they have none.
"""

import numpy as np

from cubeflow.core.numerics.correlation import source_free
from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import bin_map, running_sum
from cubeflow.radio.noise.clouds import scatter_limit, with_wings

_WIDTHS = (1, 4, 16, 64)  # channels
_HARMLESS = 0.08  # σ in one channel, of which the largest template makes less than its own σ
_SIGNIFICANT = 5.5
_FEWEST_REGIONS, _FEWEST_CHANNELS = 8, 16
_UNEVEN = 0.12  # of the level; emission varies by more than this over a wide field


def may_ripple(negatives: np.ndarray, good: np.ndarray, beam: float) -> bool:
    """Whether the channels' shares of negative voxels differ by enough to matter."""
    level = np.sqrt(2 * np.pi) * negatives[good > 0] / good[good > 0]
    least = np.maximum(5 * beam / np.sqrt(good[good > 0]), _HARMLESS)
    sums = (running_sum(level - np.median(level), width) / np.sqrt(width) for width in _WIDTHS)
    return any((abs(each) > least).any() for each in sums)


def region_sums(block: np.ndarray, beam: float, side: int) -> np.ndarray:
    """By plane and square region: the sum and number of source-free voxels, the same of all, and σ."""
    good = np.isfinite(block) & (block != 0)
    block = np.where(good, block, np.float32(np.nan))
    sample = block[:, ::2, ::2].reshape(len(block), -1).T
    rough = first_axis_median(sample)
    spread = first_axis_median(abs(sample - rough))
    # Emission changes little from one channel to the next, and so hardly raises the steps.
    steps = first_axis_median(abs(np.diff(sample - rough, prepend=np.nan)))
    sigma = MAD_TO_SIGMA * np.fmin(spread, 1.5 * steps)[:, None, None]
    sigma[sigma == 0] = np.nan
    free = source_free((block - rough[:, None, None]) / sigma, beam)
    maps = [part for used in (free, good) for part in (np.where(used, block, 0), used)]
    sums = [bin_map(each.astype("float32"), side) for each in maps]
    return np.array(np.broadcast_arrays(*sums, sigma), float).reshape(5, len(block), -1)


def fit_ripple(sums: np.ndarray, radii: np.ndarray, beam: float) -> np.ndarray | None:
    """The zero level of each channel, if it is significantly not constant.

    `sums` are the `region_sums` of the whole band, and `radii` the regions' distances from the centre.
    """
    with np.errstate(all="ignore"):  # blank channels and regions
        total, count, everything, good, sigma = sums
        free, sigma = count.sum(1) / good.sum(1), first_axis_median(sigma.T)
        level, mean = total.sum(1) / count.sum(1), everything.sum(1) / good.sum(1)
        known = ((count > 2 * beam**2).sum(1) >= _FEWEST_REGIONS) & (sigma > 0)
        if not known.any():
            return None
        weights = np.where(known[:, None], good / sigma[:, None] ** 2, 0)
        apart = np.nan_to_num(everything / good - level[:, None])
        uneven, noise = _uneven(apart, weights, np.nan_to_num(level), beam)
        cloudy = uneven & known | (free < 0.5)
        alike = known & ~cloudy
        if (known := known & ~with_wings(cloudy)).sum() < _FEWEST_CHANNELS:
            return None
        base = np.median(level[known])
        weights = count / sigma[:, None] ** 2
        outer = radii >= np.percentile(radii[good.any(0)], 60)
        # A galaxy's wings beyond its mask are no zero level, nor is a faint one that fills the middle
        # of the field, nor an interferometer's bowl around a bright one.
        above = total[:, outer].sum(1) / count[:, outer].sum(1) - base - 0.3 * (1 - free) * sigma
        below = base - np.maximum(level, mean)
        is_plain = any(
            _stands_out(excess[known], weight.sum(1)[known], noise)
            for excess, weight in ((above, weights[:, outer]), (below, weights))
        )
    return np.interp(np.arange(len(level)), np.flatnonzero(alike), level[alike]) if is_plain else None


def _stands_out(excess: np.ndarray, weight: np.ndarray, noise: list[float]) -> bool:
    return any(
        (
            running_sum(np.nan_to_num(excess) * weight, width)
            > _SIGNIFICANT * np.sqrt(running_sum(weight, width) * variance)
        ).any()
        for width, variance in zip(_WIDTHS, noise, strict=True)
    )


def _uneven(
    apart: np.ndarray, weights: np.ndarray, level: np.ndarray, beam: float
) -> tuple[np.ndarray, list[float]]:
    """The channels whose regions disagree, and for each width a mean's variance over that of white noise."""
    uneven, noise, own = np.zeros(len(level), bool), [], weights.sum(1)
    for width in _WIDTHS:
        weight = running_sum(weights, width)
        regions = (weight > 0).sum(1)
        scores = running_sum(apart * weights, width) / np.sqrt(weight)
        scatter = (MAD_TO_SIGMA * first_axis_median(abs(scores).T)) ** 2
        # Beyond what a beam and a smoothed spectrum explain, the scatter is a cloud that fills the band.
        noise.append(min(np.nanmedian(scatter[own > 0]), 4 * beam**2 * min(width, 3)))
        height = running_sum(level * own, width) / np.sqrt(running_sum(own, width) * regions)
        # No emission is negative, so the troughs show how uneven this cube's ripple is.
        troughs = height < -2 * np.sqrt(noise[-1])
        usual = np.median((scatter - noise[-1])[troughs] / height[troughs] ** 2) if troughs.any() else 0
        limit = noise[-1] * scatter_limit(regions) + max(_UNEVEN**2, 3 * usual) * height**2
        uneven |= (scatter > limit) & (height > 0)
    return uneven, noise
