"""Smooth noisy estimates no more than their errors call for."""

import numpy as np
from scipy import ndimage

MAD_TO_SIGMA = 1.4826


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


def smooth_map(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The map of sums / counts, smoothed on the scale at which each half best predicts the other.

    Both arrays have shape (2, y, x): two independent halves of the data. Empty cells are filled.
    """
    total = sums.sum() / counts.sum()
    best = np.full(sums.shape[1:], total)
    both = (counts > 0).all(axis=0)
    if not both.any():
        return best
    means = (sums / np.maximum(counts, 1))[:, both]
    overall = _fit(sums.sum(0), counts.sum(0), 2.0)[both]

    def loss(predicted: np.ndarray) -> float:
        ratio = means / predicted  # this deviance is least where the prediction is unbiased
        return float((counts[:, both] * (ratio + np.log(predicted / overall))).sum())

    least, width = loss(np.array(total)), max(sums.shape[1:]) / 4
    while width > 0.4:
        trial = loss(np.array([_fit(sums[1 - half], counts[1 - half], width)[both] for half in (0, 1)]))
        if trial < least:
            least, best = trial, _fit(sums.sum(0), counts.sum(0), width)
        width /= 1.6
    return best


def _fit(sums: np.ndarray, counts: np.ndarray, width: float) -> np.ndarray:
    """Normalised convolution, repeated on the residual so that a rise toward an edge is followed."""
    step = max(int(width / 3), 1)  # wide kernels run on a coarser grid

    def blur(image: np.ndarray) -> np.ndarray:
        small = bin_map(image, step)
        small = ndimage.gaussian_filter(small, width / step, mode="constant")
        return small if step == 1 else _enlarge(small, step, image.shape)

    weight = blur(counts)
    empty = weight < 1e-6 * weight.max()
    fit = np.ones(sums.shape)
    for _ in range(3):
        fit = fit * np.where(empty, 1, np.maximum(blur(sums / fit) / np.where(empty, 1, weight), 1e-30))
    if empty.any():
        fit = fit[tuple(ndimage.distance_transform_edt(empty, return_distances=False, return_indices=True))]
    return fit


def _enlarge(image: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    return ndimage.zoom(image, step, order=1, mode="nearest", grid_mode=True)[: shape[0], : shape[1]]


def bin_map(image: np.ndarray, step: int) -> np.ndarray:
    """Sum cells of `step` × `step` along the last two axes; the last cells may be partial."""
    for axis in (-2, -1):
        image = np.add.reduceat(image, np.arange(0, image.shape[axis], step), axis)
    return image
