"""The continuum of optical spectra, at knots one block of planes apart. Planes are `flat`."""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.optical.cleaning.voxel_errors import HUGE

MEDIAN_REACH, MEAN_REACH = 4, 9  # blocks on either side of a knot
_CLIP = np.float32(2.8)
_BRIGHT = np.float32(2)  # in σ of a block: the level at which the median and the mean count equally
_STRIP = 512  # pixels that stay in the nearest cache


@jit
def block_means(values: np.ndarray, weights: np.ndarray, length: int, out: np.ndarray) -> None:
    """Weighted means of `length` planes; NaN where blanks and zeros hold most of the weight."""
    size = values.shape[1]
    total, weight = np.empty(size, np.float32), np.empty(size, np.float32)
    for k in range(len(out)):
        whole = np.float32(0)
        for i in range(size):
            total[i] = weight[i] = 0
        for z in range(k * length, min(k * length + length, len(values))):
            plane, w = values[z], weights[z]
            whole += w
            for i in range(size):
                good = (abs(plane[i]) > 0) & (abs(plane[i]) < HUGE)
                total[i] += w * plane[i] if good else np.float32(0)
                weight[i] += w if good else np.float32(0)
        for i in range(size):
            out[k, i] = total[i] / weight[i] if weight[i] > 0.25 * whole else np.nan


@jit
def _running_median(means: np.ndarray, k: int, start: int, rows: np.ndarray, fill: np.ndarray) -> None:
    """Sort the blocks around knot `k` into `rows`. Missing ones count as high and low in turn."""
    count = min(rows.shape[1], means.shape[1] - start)
    for i in range(count):
        fill[i] = HUGE
    for j in range(len(rows)):
        at, row = k + j - MEDIAN_REACH, rows[j]
        source, inside = means[min(max(at, 0), len(means) - 1), start:], 0 <= at < len(means)
        for i in range(count):
            good = inside & (source[i] == source[i])
            row[i] = source[i] if good else fill[i]
            fill[i] = fill[i] if good else -fill[i]
    for turn in range(len(rows)):
        for j in range(turn % 2, len(rows) - 1, 2):
            low, high = rows[j], rows[j + 1]
            for i in range(count):
                a, b = low[i], high[i]
                low[i], high[i] = (a if a < b else b), (b if a < b else a)


@jit
def _lower_to_envelope(
    means: np.ndarray, errors: np.ndarray, k: int, start: int, local: np.ndarray, median: np.ndarray
) -> None:
    for i in range(len(local)):
        before = after = np.float32(np.nan)
        for at in range(max(k - MEAN_REACH, 0), min(k + MEAN_REACH + 1, len(means))):
            # A noisier block dips further by chance, so it counts as that much higher.
            level = means[at, start + i] + _CLIP * max(errors[at] - errors[k], np.float32(0)) * local[i]
            before = level if at <= k and (level < before or before != before) else before
            after = level if at >= k and (level < after or after != after) else after
        # At the slab's ends there is one side only.
        envelope = max(before, after) if 0 < k < len(means) - 1 else min(before, after)
        slack = _CLIP * errors[k] * local[i]
        if median[i] > envelope + np.float32(0.1) * abs(envelope) + np.float32(1.5) * slack:
            median[i] = envelope + np.float32(0.3) * slack


@jit
def continuum_knots(
    means: np.ndarray, errors: np.ndarray, field: np.ndarray, first: int, is_slab: bool, knots: np.ndarray
) -> None:
    """Fill the `knots` from block `first` on, from block means whose noise is errors[block] × field[pixel].

    A bright spectrum takes a running median, which follows breaks. A faint one takes a clipped mean
    over a longer window, which adds a quarter of the variance. In a slab, which was cut around some lines,
    those may hold most blocks, so the continuum stays near the lowest blocks on both sides.
    """
    rows, fill = np.empty((2 * MEDIAN_REACH + 1, _STRIP), np.float32), np.empty(_STRIP, np.float32)
    total, weight = np.empty(_STRIP, np.float32), np.empty(_STRIP, np.float32)
    for start in range(0, means.shape[1], _STRIP):
        local = field[start : start + _STRIP]
        for k in range(first, first + len(knots)):
            _running_median(means, k, start, rows, fill)
            median, out = rows[MEDIAN_REACH], knots[k - first, start:]
            # Between Hα and [SII], lines can hold most blocks. The lowest and this one then know better.
            own, lowest, low = means[k, start:], rows[0], rows[2]
            for i in range(len(local)):
                slack = _CLIP * errors[k] * local[i]
                most = max(low[i] + np.float32(2) * (low[i] - lowest[i]), own[i]) + slack
                median[i] = max(low[i], own[i]) if (median[i] > most) & (own[i] == own[i]) else median[i]
            if is_slab:
                _lower_to_envelope(means, errors, k, start, local, median)
            for i in range(len(local)):
                total[i] = weight[i] = 0
            for at in range(max(k - MEAN_REACH, 0), min(k + MEAN_REACH + 1, len(means))):
                source, limit, w = means[at, start:], _CLIP * errors[at], (errors[k] / errors[at]) ** 2
                for i in range(len(local)):
                    good = abs(source[i] - median[i]) < limit * local[i]
                    total[i] += w * source[i] if good else np.float32(0)
                    weight[i] += w if good else np.float32(0)
            for i in range(len(local)):
                middle = median[i] if abs(median[i]) < HUGE else np.float32(0)
                mean = total[i] / weight[i] if weight[i] > 0 else middle
                level = mean / (_BRIGHT * errors[k] * local[i])
                out[i] = middle + (mean - middle) / (np.float32(1) + level * level)


@jit
def interpolate(knots: np.ndarray, places: np.ndarray, sign: np.float32, out: np.ndarray) -> None:
    """Add `sign` × the continuum to each plane of `out`, which lies at `places` among the knots."""
    for z in range(len(out)):
        left = int(places[z])
        low, high = knots[left], knots[min(left + 1, len(knots) - 1)]
        share, plane = np.float32(places[z] - left), out[z]
        for i in range(len(plane)):
            plane[i] += sign * (low[i] + share * (high[i] - low[i]))
