"""Moment maps and position-velocity slices."""

import numpy as np


def moment_sums(
    values: np.ndarray, sigma: np.ndarray, mask: np.ndarray, offsets: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """The maps of the count, Σ I Δv vᵏ for k = 0, 1 and 2, and Σ (σ Δv)².

    They add up over slabs and over sources. `offsets` and `widths` are each channel's v and Δv.
    """
    weights = widths * offsets ** np.arange(3)[:, None]
    powers = np.tensordot(weights, np.where(mask, values, 0).astype(float), 1)
    variance = np.tensordot(widths**2, np.where(mask, sigma, 0).astype(float) ** 2, 1)
    return np.array([mask.sum(0), *powers, variance])


def moment_maps(sums: np.ndarray, origin: float, span: tuple[float, float]) -> dict[str, np.ndarray]:
    """The maps that follow from `moment_sums`, whose v was counted from `origin`.

    Noise can make a pixel's sum negative, put its mean outside `span`, or make its variance negative.
    The higher moments are then NaN.
    """
    count, total, first, second, variance = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = first / total
        mean[~((total > 0) & (mean + origin >= span[0]) & (mean + origin <= span[1]))] = np.nan
        dispersion = np.where(count == 1, 0 * mean, np.sqrt(second / total - mean**2))
    blank = np.where(count > 0, 1, np.nan)
    return {
        "moment0": total * blank,
        "moment0_err": np.sqrt(variance) * blank,
        "moment1": mean + origin,
        "moment2": dispersion,
    }


def sample_track(block: np.ndarray, track: np.ndarray) -> np.ndarray:
    """The bilinear (z, point) samples of each plane at rows of (y, x); NaN beyond the block."""
    last = np.array(block.shape[1:]) - 1
    inside, track = ((track > -1e-6) & (track < last + 1e-6)).all(1), np.clip(track, 0, last)
    (y0, x0), (y1, x1), (dy, dx) = np.floor(track).astype(int).T, np.ceil(track).astype(int).T, (track % 1).T
    below, above = (block[:, y, x0] * (1 - dx) + block[:, y, x1] * dx for y in (y0, y1))
    return np.where(inside, below * (1 - dy) + above * dy, np.nan).astype("float32")


def shrink(array: np.ndarray, factors: tuple[int, ...]) -> np.ndarray:
    """The mean of the finite values in each cell; NaN in a cell without any."""
    good = np.isfinite(array)
    total, count = np.where(good, array, 0.0), good.astype("float32")
    for axis, factor in enumerate(factors):
        if factor > 1:
            starts = np.arange(0, array.shape[axis], factor)
            total, count = np.add.reduceat(total, starts, axis), np.add.reduceat(count, starts, axis)
    return total / np.where(count > 0, count, np.nan)
