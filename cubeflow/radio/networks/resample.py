"""Resample a filtered block onto a grid in beams and km/s."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def _cubic(t: float) -> tuple[float, float, float, float]:
    """Catmull-Rom weights of the four samples around a fraction `t`."""
    return (
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    )


@jit
def resample(
    block: np.ndarray,
    good: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    first: int,
    bins: np.ndarray,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, of shape (2, bin, point), with binned values and the sensitivity where there are data.

    The points lie at fractional `rows` and `columns` of the block. `bins`, of shape (bin, plane), weighs
    the planes from `first`. `good` is where the block holds data.
    """
    nz, ny, nx = block.shape
    sources, weights = np.zeros((len(rows), 17), np.uint32), np.zeros((len(rows), 16), np.float32)
    inside = np.flatnonzero((rows > -0.5) & (rows < ny - 0.5) & (columns > -0.5) & (columns < nx - 0.5))
    for point in inside:
        top, left = int(np.floor(rows[point])), int(np.floor(columns[point]))
        down, across = _cubic(rows[point] - top), _cubic(columns[point] - left)
        for j in range(4):
            for i in range(4):
                sources[point, 4 * j + i] = min(max(top - 1 + j, 0), ny - 1) * nx + min(
                    max(left - 1 + i, 0), nx - 1
                )
                weights[point, 4 * j + i] = down[j] * across[i]
        sources[point, 16] = int(rows[point] + 0.5) * nx + int(columns[point] + 0.5)
    values = np.zeros((bins.shape[1], len(rows)), np.float32)
    present = np.zeros_like(values)
    for z in range(max(first, 0), min(first + bins.shape[1], nz)):
        data, filled = block[z].reshape(-1), good[z].reshape(-1)
        for n in inside.astype(np.uint32):
            if filled[sources[n, 16]]:
                a = b = np.float32(0)
                for k in range(8):
                    a += weights[n, k] * data[sources[n, k]]
                    b += weights[n, k + 8] * data[sources[n, k + 8]]
                values[z - first, n], present[z - first, n] = a + b, 1
    out[:] = 0
    for at in range(len(bins)):
        share = gains[at] / max(bins[at].sum(), 1e-30)
        for plane in range(bins.shape[1]):
            weight = bins[at, plane]
            if weight:
                value, sensitivity, part = out[0, at], out[1, at], np.float32(weight * share)
                plane_values, plane_present = values[plane], present[plane]
                for i in range(len(rows)):
                    value[i] += weight * plane_values[i]
                    sensitivity[i] += part * plane_present[i]


@jit
def spectral_bins(
    centre: float, width: float, count: int, factor: int, weights: np.ndarray, spectral: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray, float]:
    """`count` bins of `width` channels about `centre`, from planes that each sum `factor` weighted channels.

    Gives the first plane, the (bin, plane) weights that make each bin's noise 1, each bin's response to
    a line of unit area, and the correlation of the two central bins.
    """
    start = centre + 0.5 - width * count / 2
    first = int(np.floor(start / factor))
    planes = int(np.ceil((start + width * count) / factor)) - first
    bins, gains = np.zeros((count, planes), np.float32), np.zeros(count)
    for at in range(count):
        low, high = (start + at * width) / factor - first, (start + (at + 1) * width) / factor - first
        for plane in range(int(low), min(int(np.ceil(high)), planes)):
            bins[at, plane] = min(high, plane + 1) - max(low, plane)
        sigma = np.sqrt(_covariance(bins[at], bins[at], first, factor, weights, spectral))
        for plane in range(int(low), min(int(np.ceil(high)), planes)):
            bins[at, plane] *= 1 / sigma if sigma > 1e-6 else 0
            start_channel = (first + plane) * factor
            for channel in range(max(start_channel, 0), min(start_channel + factor, len(weights))):
                gains[at] += bins[at, plane] * weights[channel] ** 2 / width
    return (
        first,
        bins,
        gains,
        _covariance(bins[count // 2 - 1], bins[count // 2], first, factor, weights, spectral),
    )


@jit
def _covariance(
    a: np.ndarray, b: np.ndarray, first: int, factor: int, weights: np.ndarray, spectral: np.ndarray
) -> float:
    total, others = 0.0, np.flatnonzero(b)
    for p in map(int, np.flatnonzero(a)):
        for i in range(max((first + p) * factor, 0), min((first + p + 1) * factor, len(weights))):
            for q in map(int, others):
                for j in range(max((first + q) * factor, 0), min((first + q + 1) * factor, len(weights))):
                    total += (
                        a[p] * b[q] * weights[i] * weights[j] * spectral[min(abs(i - j), len(spectral) - 1)]
                    )
    return total
