"""The zero level of a cube, from the means of parts of its band."""

import numpy as np

_PARTS = 8


def band_position(z: np.ndarray, channels: int) -> np.ndarray:
    """From -1/2 at the first channel to 1/2 at the last."""
    return z / max(channels - 1, 1) - 0.5


def band_parts(
    positions: np.ndarray, totals: np.ndarray, counts: np.ndarray, error: float
) -> tuple[np.ndarray, ...]:
    """The position, mean and error of each part, from sums by plane and the error of their mean."""
    order = np.argsort(positions, kind="stable")
    part = ((np.cumsum(counts[order]) - counts[order] / 2) * _PARTS // counts.sum()).astype(int)
    sums = np.array([np.bincount(part, each[order]) for each in (positions * counts, totals, counts)])
    positions, totals, counts = sums[:, sums[2] > 0]
    return positions / counts, totals / counts, error * np.sqrt(counts.sum() / counts)


def band_floor(levels: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """The level, of at least zero, that all parts share, and its error.

    Emission that fills the field, as a molecular cloud's does, raises some parts only.
    """
    weights = errors**-2
    while (raised := (weights > 0) & (levels - 3 * errors > np.average(levels, weights=weights))).any():
        weights[raised] = 0
    return max(float(np.average(levels, weights=weights)), 0), float(weights.sum() ** -0.5)


def band_drift(positions: np.ndarray, levels: np.ndarray, errors: np.ndarray, least: float) -> float:
    """The slope of a straight line, if it passes through every part and is significantly above `least`."""
    if len(positions) < _PARTS or np.ptp(positions) < 0.5:
        return 0.0
    line, covariance = np.polyfit(positions, levels, 1, w=1 / errors, cov="unscaled")
    is_straight = (abs(levels - np.polyval(line, positions)) < 3 * errors + 0.05 * abs(line[0])).all()
    return float(line[0]) * bool(is_straight and abs(line[0]) > 3.5 * np.sqrt(covariance[0, 0]) + least)
