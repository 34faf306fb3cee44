"""Smooth noisy estimates no more than their errors call for."""

import itertools

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Triple
from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import MAD_TO_SIGMA


def steady(values: np.ndarray, errors: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Shrink a series toward its running median, keeping what is significant. Gives (series, median).

    Non-finite values take the median of their neighbours, of which there must be one.
    """
    index, good = np.arange(len(values)), np.isfinite(values)
    window = min(window, good.sum()) | 1
    trend = np.interp(index, index[good], ndimage.median_filter(values[good], window, mode="mirror"))
    excess = np.where(good, values - trend, 0)
    spread = (MAD_TO_SIGMA * np.median(abs(excess[good]))) ** 2 - np.median(errors[good]) ** 2
    kept = np.where(abs(excess) > 3.5 * errors, 1, max(spread, 0) / (max(spread, 0) + errors**2))
    return trend + kept * excess, trend


def running_sum(values: np.ndarray, width: int) -> np.ndarray:
    """Along the first axis, with nothing beyond its ends."""
    return ndimage.convolve1d(values, np.ones(width), 0, mode="constant")


def smooth_map(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The map of sums / counts, smoothed on the scale at which each half best predicts the other.

    Both arrays have shape (2, y, x): two independent halves of the data. Empty cells are filled.
    """
    both = (counts > 0).all(axis=0)
    if not both.any() or not sums.any():
        return np.full(both.shape, sums.sum() / counts.sum() if sums.any() else 1)
    means, widths = (sums / np.maximum(counts, 1))[:, both], [np.inf, max(both.shape) / 4]
    while widths[-1] > 1:
        widths.append(widths[-1] / 1.6)
    covered = counts.any(axis=0)
    rims = [None] if covered.all() else [None, ndimage.distance_transform_edt(covered)]

    def fit(sums: np.ndarray, counts: np.ndarray, width: float, rim: np.ndarray | None) -> np.ndarray:
        profile = 1 if rim is None else _rim_profile(sums, counts, rim)
        return profile * _fit(sums / profile, counts, width)

    def loss(choice: tuple[float, np.ndarray | None]) -> float:
        predicted = np.array([fit(sums[1 - half], counts[1 - half], *choice)[both] for half in (0, 1)])
        return float((counts[:, both] * (means / predicted + np.log(predicted))).sum())  # a gamma deviance

    return fit(sums.sum(0), counts.sum(0), *min(itertools.product(widths, rims), key=loss))


def _rim_profile(sums: np.ndarray, counts: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The mean by distance from the blank cells.

    Primary-beam correction raises the noise toward a mosaic's rim faster than any smoothing follows.
    """
    rings = np.round(3 * np.log2(np.maximum(distance, 1))).astype(int).ravel()
    weight = np.bincount(rings, counts.ravel())
    total, middle = (
        np.bincount(rings, v.ravel())[weight > 0] / weight[weight > 0] for v in (sums, counts * distance)
    )
    return np.maximum(np.interp(distance, middle, total), 1e-30)


def _fit(sums: np.ndarray, counts: np.ndarray, width: float) -> np.ndarray:
    """Normalised convolution, repeated on the residual so that a rise toward an edge is followed."""
    if width == np.inf:
        return np.full(sums.shape, sums.sum() / counts.sum())
    step = max(int(width / 3), 1)  # wide kernels run on a coarser grid

    def blur(image: np.ndarray) -> np.ndarray:
        small = ndimage.gaussian_filter(bin_map(image, step), width / step, mode="constant")
        return small if step == 1 else sample_grid(small, (0, 0, 0), (1, *image.shape), (1, step, step))

    weight = blur(counts)
    empty = weight < 1e-6 * weight.max()
    weight[empty], fit = 1, np.ones(sums.shape)
    for _ in range(3):
        fit *= np.where(empty, 1, np.maximum(blur(sums / fit) / weight, 1e-30))
    if empty.any():
        fit = fit[tuple(ndimage.distance_transform_edt(empty, return_distances=False, return_indices=True))]
    return fit


def bin_map(image: np.ndarray, step: int) -> np.ndarray:
    """Sum cells of `step` × `step` along the last two axes; the last cells may be partial."""
    for axis in (-2, -1):
        lines = image.swapaxes(0, axis)
        total = lines[::step].copy("K")
        for first in range(1, min(step, len(lines))):
            part = lines[first::step]
            total[: len(part)] += part
        image = total.swapaxes(0, axis)
    return np.ascontiguousarray(image)


@jit
def _fractions(start: int, count: int, cell: int, cells: int) -> np.ndarray:
    return np.minimum(np.maximum((start + np.arange(count) + 0.5) / cell - 0.5, 0), cells - 1)


@jit
def sample_grid(grid: np.ndarray, origin: Triple, shape: Triple, cell: Triple) -> np.ndarray:
    """Interpolate a map of cells bilinearly at the pixels of a block."""
    rows = _fractions(origin[1], shape[1], cell[1], grid.shape[0])
    columns = _fractions(origin[2], shape[2], cell[2], grid.shape[1])
    out = np.empty((len(rows), len(columns)), np.float32)
    left = columns.astype(np.int64)
    right, share = np.minimum(left + 1, grid.shape[1] - 1), (columns - left).astype(np.float32)
    first, last = int(rows[0]), min(int(rows[-1]) + 1, len(grid) - 1)
    wide = np.empty((last + 1 - first, len(columns)), np.float32)
    for y in range(len(wide)):
        for x in range(len(columns)):
            a = grid[first + y, left[x]]
            wide[y, x] = a + share[x] * (grid[first + y, right[x]] - a)
    for y in range(len(rows)):
        low = int(rows[y])
        below, above, part = wide[low - first], wide[min(low + 1, last) - first], np.float32(rows[y] - low)
        for x in range(len(columns)):
            out[y, x] = below[x] + part * (above[x] - below[x])
    return out
