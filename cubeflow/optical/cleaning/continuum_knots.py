"""The continuum of optical spectra, at knots one block of planes apart."""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import APART

MEDIAN_REACH, MEAN_REACH = 4, 9  # blocks on either side of a knot
_CLIP = np.float32(2.8)
_BRIGHT = np.float32(2)  # in σ of a block: the level at which the median and the mean count equally
_HUGE = np.float32(3e38)
_STRIP = 512
_DIFFERENT = np.float32(1.7)
_QUIETEST, _PADDING = np.float32(0.7), np.float32(0.003)  # of the variance that is expected
_SPIKE = np.float32(5)  # σ


@jit
def block_means(block: np.ndarray, weights: np.ndarray, length: int, out: np.ndarray) -> None:
    """Weighted means of `length` planes; NaN where blanks and zeros hold most of the weight."""
    flat, size = block.reshape(len(block), -1), block.shape[1] * block.shape[2]
    total, weight = np.empty(size, np.float32), np.empty(size, np.float32)
    for k in range(len(out)):
        total[:], weight[:], whole = 0, 0, np.float32(0)
        for z in range(k * length, min(k * length + length, len(block))):
            plane, w = flat[z], weights[z]
            whole += w
            for i in range(size):
                good = (abs(plane[i]) > 0) & (abs(plane[i]) < _HUGE)
                total[i] += w * plane[i] if good else np.float32(0)
                weight[i] += w if good else np.float32(0)
        means = out[k].reshape(-1)
        for i in range(size):
            means[i] = total[i] / weight[i] if weight[i] > 0.25 * whole else np.nan


@jit
def _running_median(means: np.ndarray, k: int, start: int, rows: np.ndarray, fill: np.ndarray) -> None:
    """Sort the blocks around knot `k` into `rows`. Missing ones count as high and low in turn."""
    count = min(rows.shape[1], means.shape[1] - start)
    fill[:] = _HUGE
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
def _lower_to_envelope(means: np.ndarray, k: int, slack: np.ndarray, median: np.ndarray) -> None:
    for i in range(len(slack)):
        before, after = means[max(k - MEAN_REACH, 0) : k + 1, i], means[k : k + MEAN_REACH + 1, i]
        sides = np.nanmin(before), np.nanmin(after)
        # At the slab's ends there is one side only.
        envelope = min(sides) if min(len(before), len(after)) < 2 else max(sides)
        if median[i] > envelope + np.float32(0.1) * abs(envelope) + np.float32(1.5) * slack[i]:
            median[i] = envelope + np.float32(0.3) * slack[i]


@jit
def continuum_knots(
    block: np.ndarray, errors: np.ndarray, field: np.ndarray, first: int, last: int, is_slab: bool
) -> np.ndarray:
    """The continuum at knots `first` to `last`, from block means whose noise is errors[z] × field[y, x].

    A bright spectrum takes a running median, which follows breaks. A faint one takes a clipped mean
    over a longer window, which adds a quarter of the variance. In a slab, which was cut around some lines,
    those may hold most blocks, so the continuum stays near the lowest blocks on both sides.
    """
    means, pixel_noise = block.reshape(len(block), -1), field.reshape(-1)
    knots = np.empty((last - first, means.shape[1]), np.float32)
    rows, fill = np.empty((2 * MEDIAN_REACH + 1, _STRIP), np.float32), np.empty(_STRIP, np.float32)
    total, weight = np.empty(_STRIP, np.float32), np.empty(_STRIP, np.float32)
    for start in range(0, means.shape[1], _STRIP):
        local = pixel_noise[start : start + _STRIP]
        for k in range(first, last):
            _running_median(means, k, start, rows, fill)
            median, out = rows[MEDIAN_REACH], knots[k - first, start:]
            # Between Hα and [SII], lines can hold most blocks. The lowest and this one then know better.
            own, lowest, low = means[k, start:], rows[0], rows[2]
            for i in range(len(local)):
                slack = _CLIP * errors[k] * local[i]
                most = max(low[i] + np.float32(2) * (low[i] - lowest[i]), own[i]) + slack
                median[i] = max(low[i], own[i]) if (median[i] > most) & (own[i] == own[i]) else median[i]
            if is_slab:
                # A noisier block dips further by chance, so it counts as that much higher.
                lift = np.outer(_CLIP * np.maximum(errors - errors[k], np.float32(0)), local)
                _lower_to_envelope(
                    means[:, start : start + _STRIP] + lift, k, _CLIP * errors[k] * local, median
                )
            total[:], weight[:] = 0, 0
            for at in range(max(k - MEAN_REACH, 0), min(k + MEAN_REACH + 1, len(means))):
                source, limit, w = means[at, start:], _CLIP * errors[at], (errors[k] / errors[at]) ** 2
                for i in range(len(local)):
                    good = abs(source[i] - median[i]) < limit * local[i]
                    total[i] += w * source[i] if good else np.float32(0)
                    weight[i] += w if good else np.float32(0)
            for i in range(len(local)):
                middle = median[i] if abs(median[i]) < _HUGE else np.float32(0)
                mean = total[i] / weight[i] if weight[i] > 0 else middle
                level = mean / (_BRIGHT * errors[k] * local[i])
                out[i] = middle + (mean - middle) / (np.float32(1) + level * level)
    return knots.reshape(last - first, block.shape[1], block.shape[2])


@jit
def interpolate(knots: np.ndarray, places: np.ndarray, sign: np.float32, out: np.ndarray) -> None:
    """Add `sign` × the continuum to each plane of `out`, which lies at `places` among the knots."""
    for z in range(len(out)):
        left = int(places[z])
        low, high = knots[left].reshape(-1), knots[min(left + 1, len(knots) - 1)].reshape(-1)
        share, plane = np.float32(places[z] - left), out[z].reshape(-1)
        for i in range(len(plane)):
            plane[i] += sign * (low[i] + share * (high[i] - low[i]))


@jit
def inverse_errors(
    data: np.ndarray, variance: np.ndarray, field: np.ndarray, left: int, levels: np.ndarray, out: np.ndarray
) -> None:
    """Write 1 / (scale × σ), or 0 for a blank or zero voxel. `variance` and `field` start `left` sooner.

    `levels` has a row for each plane: the scale, its typical variance, and that between the sky lines.

    A pipeline's variance rises with the voxel's own noise, so weighting by it biases the data low.
    The voxels `APART` columns away give the variance instead, unless this one's is plainly different.
    At an edge, a variance from a few exposures or a shifted frame may be near zero. No voxel is taken to be
    much quieter than its plane and its spaxel allow, and one that claims to be far quieter is padding.
    """
    count = data.shape[2]
    ratios = np.zeros(count + 2 * APART, np.float32)
    held, before, own, after = ratios[APART - left :], ratios, ratios[APART:], ratios[2 * APART :]
    reciprocal = np.float32(1) / (field * field)
    for z in range(len(data)):
        scale, typical, darkest = levels[z]
        for y in range(data.shape[1]):
            stated, pixel_noise, factors = variance[z, y], field[y], reciprocal[y]
            for x in range(len(stated)):
                ratio, usual = stated[x] * factors[x], min(typical, max(typical * factors[x], darkest))
                good = (ratio > _PADDING * usual) & (ratio < _HUGE)
                held[x] = max(ratio, _QUIETEST * usual) if good else np.float32(0)
            values, row, local = data[z, y], out[z, y], pixel_noise[left:]
            for x in range(count):
                near = before[x] + after[x]
                near = np.float32(0.5) * near if min(before[x], after[x]) > 0 else near
                used = near if (own[x] < _DIFFERENT * near) & (near < _DIFFERENT * own[x]) else own[x]
                good = (abs(values[x]) > 0) & (abs(values[x]) < _HUGE) & (used > 0)
                row[x] = np.float32(1) / (scale * local[x] * np.sqrt(used)) if good else np.float32(0)


@jit
def blank_spikes(block: np.ndarray, inverse: np.ndarray, contrast: float) -> np.ndarray:
    """Take the error from voxels far above `contrast` times the median size of the nine around them.

    Such a voxel, of either sign, is sharper than the seeing allows. Gives their (z, y, x).
    """
    found = []
    for z, y in np.ndindex(block.shape[:2]):
        values, errors, high = block[z, y], inverse[z, y], 0
        for x in range(len(values)):
            high += abs(values[x] * errors[x]) > _SPIKE
        for x in range(len(values) if high else 0):
            if not abs(values[x] * errors[x]) > _SPIKE:
                continue
            most, valid, small = (abs(values[x]) - _SPIKE / errors[x]) / contrast, 0, 0
            for j in range(max(y - 1, 0), min(y + 2, block.shape[1])):
                for i in range(max(x - 1, 0), min(x + 2, len(values))):
                    valid += inverse[z, j, i] > 0
                    small += (inverse[z, j, i] > 0) & (abs(block[z, j, i]) < most)
            if 2 * small >= valid:
                found.append((z, y, x))
    places = np.empty((len(found), 3), np.int64)
    for at, (z, y, x) in enumerate(found):
        places[at, 0], places[at, 1], places[at, 2], inverse[z, y, x] = z, y, x, 0
    return places


@jit
def count_valid(inverse: np.ndarray) -> np.ndarray:
    """The voxels of each plane that have an error."""
    counts = np.zeros(len(inverse), np.int64)
    for z, y in np.ndindex(inverse.shape[:2]):
        row, count = inverse[z, y], 0
        for x in range(len(row)):
            count += row[x] > 0
        counts[z] += count
    return counts


@jit
def zero_blanks(block: np.ndarray, inverse: np.ndarray) -> None:
    """Where there is no error."""
    values, weight = block.reshape(-1), inverse.reshape(-1)
    for i in range(len(values)):
        values[i] = values[i] if weight[i] > 0 else np.float32(0)


@jit
def whiten(block: np.ndarray, inverse: np.ndarray, gains: np.ndarray, blank: np.float32) -> None:
    """Multiply by the inverse errors and by a gain for each plane. Flagged voxels become `blank`."""
    for z in range(len(block)):
        plane, weight = block[z].reshape(-1), inverse[z].reshape(-1)
        for i in range(len(plane)):
            plane[i] = plane[i] * weight[i] * gains[z] if weight[i] > 0 else blank
