"""The starlet transform of a plane, and the thresholding of its scales.

The plane is smoothed again and again by a B3 spline with ever wider holes. Each scale is the difference
of two such planes, so the scales and the last smooth plane sum to the original. Beyond the plane, values
count as zero, as blanks do.
"""

import numpy as np

from cubeflow.kernels.jit import jit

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
def _smooth(plane: np.ndarray, hole: int, first: int, last: int, out: np.ndarray) -> None:
    """Indices are unsigned and rows are not sliced: wraparound checks and views would cost half the time."""
    ny, nx = plane.shape
    padded = np.zeros(nx + 4 * hole, np.float32)
    far, near, middle, zero = _B3[0], _B3[1], _B3[2], np.float32(0)
    x1, x2, x3, x4 = np.uint64(hole), np.uint64(2 * hole), np.uint64(3 * hole), np.uint64(4 * hole)
    for y in range(max(first, 0), min(last, ny)):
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
def smooth_planes(plane: np.ndarray, first: int, last: int, stack: np.ndarray) -> None:
    """Fill rows `first` to `last` of `stack` with the plane and its smoothings. Its last plane stays zero.

    Scale j is then `stack[j] - stack[j + 1]`, the smooth remainder included.
    """
    source, target = plane.reshape(-1), stack[0].reshape(-1)
    for i in range(len(source)):
        target[i] = source[i]
    scales = len(stack) - 2
    for scale in range(scales):
        later = 2 * (2**scales - 2 ** (scale + 1))  # the reach of the smoothings to come
        _smooth(stack[scale], 2**scale, first - later, last + later, stack[scale + 1])


def new_stack(block: np.ndarray, scales: int) -> np.ndarray:
    """Room for `smooth_planes`."""
    return np.zeros((scales + 2, *block.shape[1:]), "float32")


@jit
def _shrink(value: np.float32, limit: np.float32, hard: bool) -> np.float32:
    if hard:
        return value if abs(value) > limit else np.float32(0)
    return value - min(max(value, -limit), limit)


@jit
def _sum_scales(
    stack: np.ndarray,
    guide: np.ndarray | None,
    limits: tuple[np.float32, ...],
    hard: bool,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """Sum the thresholded scales. A limit λ falls to λ² / (λ + |g|) where the guide has a coefficient g."""
    for y in range(max(first, 0), min(last, len(out))):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for scale in range(len(limits)):  # a tuple, so this unrolls and the total stays in a register
                limit = limits[scale]
                if guide is not None and limit > 0:
                    limit *= limit / (limit + abs(guide[scale, y, x] - guide[scale + 1, y, x]))
                total += _shrink(stack[scale, y, x] - stack[scale + 1, y, x], limit, hard)
            out[y, x] = total


def threshold_planes(
    block: np.ndarray, planes: np.ndarray, limits: np.ndarray, hard: bool, iterations: int, rows: slice
) -> None:
    """Threshold the starlet scales of these planes in place, at `limits[plane, scale]`, in these rows.

    Each further iteration thresholds the data again, with weights from the last solution.
    """
    scales = limits.shape[1] - 1
    stack = new_stack(block, scales)
    guide = new_stack(block, scales) if iterations > 1 else None
    for z in planes:
        for done in range(iterations):
            margin = (iterations - 1 - done) * sky_reach(scales)
            first, last = rows.start - margin, rows.stop + margin
            smooth_planes(block[z], first, last, guide if done else stack)
            _sum_scales(stack, guide if done else None, tuple(limits[z]), hard, first, last, block[z])
