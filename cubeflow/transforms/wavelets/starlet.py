"""The starlet transform of a plane.

The plane is smoothed again and again by a B3 spline with ever wider holes. Each scale is the difference
of two such planes, so the scales and the last smooth plane sum to the original. Beyond the plane, values
count as zero, as blanks do.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit

_B3 = np.array([1, 4, 6, 4, 1], "float32") / 16


def sky_reach(scales: int) -> int:
    """How many pixels the transform looks to each side."""
    return 2 * (2**scales - 1)


def white_noise_levels(scales: int) -> np.ndarray:
    """The σ of each scale, and of the smooth plane, for white noise of unit σ."""
    smooth = np.zeros((scales + 2, 2 * sky_reach(scales) + 1))
    smooth[0, sky_reach(scales)] = 1
    for scale in range(scales):
        smooth[scale + 1] = np.convolve(
            smooth[scale], np.kron(_B3, np.eye(2**scale)[0])[: 4 * 2**scale + 1], "same"
        )
    products = (smooth @ smooth.T) ** 2  # of the planes, each the outer product of a row with itself
    return np.sqrt(np.diag(products)[:-1] + np.diag(products)[1:] - 2 * np.diag(products, 1))


@jit
def _smooth(plane: np.ndarray, hole: int, first: int, last: int, step: int, out: np.ndarray) -> None:
    """Indices are unsigned and rows are not sliced: wraparound checks and views would cost half the time."""
    ny, nx = plane.shape
    padded = np.zeros(nx + 4 * hole, np.float32)
    far, near, middle, zero = _B3[0], _B3[1], _B3[2], np.float32(0)
    x1, x2, x3, x4 = np.uint64(hole), np.uint64(2 * hole), np.uint64(3 * hole), np.uint64(4 * hole)
    for y in range(max(first, first % step), min(last, ny), step):
        y0, w0 = (y - 2 * hole, far) if y >= 2 * hole else (y, zero)
        y1, w1 = (y - hole, near) if y >= hole else (y, zero)
        y3, w3 = (y + hole, near) if y + hole < ny else (y, zero)
        y4, w4 = (y + 2 * hole, far) if y + 2 * hole < ny else (y, zero)
        for x in range(np.uint64(nx)):
            outer = w0 * plane[y0, x] + w4 * plane[y4, x]
            padded[x + x2] = outer + (w1 * plane[y1, x] + w3 * plane[y3, x]) + middle * plane[y, x]
        for x in range(np.uint64(nx)):
            outer = far * (padded[x] + padded[x + x4])
            out[y, x] = outer + near * (padded[x + x1] + padded[x + x3]) + middle * padded[x + x2]


@jit
def smooth_planes(plane: np.ndarray, first: int, last: int, stack: np.ndarray, every: int = 1) -> None:
    """Fill rows `first` to `last` of `stack` with the plane and its smoothings. Its last plane stays zero.

    Scale j is then `stack[j] - stack[j + 1]`, the smooth remainder included. With `every`, a power of two,
    only each such row is sure to be filled.
    """
    source, target = plane.reshape(-1), stack[0].reshape(-1)
    for i in range(len(source)):
        target[i] = source[i]
    scales = len(stack) - 2
    for scale in range(scales):
        later = 2 * (2**scales - 2 ** (scale + 1))  # the reach of the smoothings to come
        step = min(every, 2 ** (scale + 1))  # they skip rows too
        _smooth(stack[scale], 2**scale, first - later, last + later, step, stack[scale + 1])


def new_stack(block: np.ndarray, scales: int) -> np.ndarray:
    """Room for `smooth_planes`."""
    return np.zeros((scales + 2, *block.shape[1:]), "float32")
