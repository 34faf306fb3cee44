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
    ny, nx = plane.shape
    padded, outside = np.zeros(nx + 4 * hole, np.float32), np.zeros(nx, np.float32)
    far, near, middle = _B3[0], _B3[1], _B3[2]
    p0, p1, p2, p3, p4 = padded, padded[hole:], padded[2 * hole :], padded[3 * hole :], padded[4 * hole :]
    for y in range(max(first, 0), min(last, ny)):
        r0 = plane[y - 2 * hole] if y >= 2 * hole else outside
        r1 = plane[y - hole] if y >= hole else outside
        r3 = plane[y + hole] if y + hole < ny else outside
        r4 = plane[y + 2 * hole] if y + 2 * hole < ny else outside
        r2, target = plane[y], out[y]
        for x in range(nx):
            p2[x] = far * (r0[x] + r4[x]) + near * (r1[x] + r3[x]) + middle * r2[x]
        for x in range(nx):
            target[x] = far * (p0[x] + p4[x]) + near * (p1[x] + p3[x]) + middle * p2[x]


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
    limits: np.ndarray,
    hard: bool,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """Sum the thresholded scales. A limit λ falls to λ² / (λ + |g|) where the guide has a coefficient g."""
    for y in range(max(first, 0), min(last, len(out))):
        total = out[y]
        total[:] = 0
        for scale in range(len(limits)):
            fine, coarse, limit = stack[scale, y], stack[scale + 1, y], limits[scale]
            if guide is None or limit == 0:
                for x in range(len(total)):
                    total[x] += _shrink(fine[x] - coarse[x], limit, hard)
            else:
                above, below = guide[scale, y], guide[scale + 1, y]
                for x in range(len(total)):
                    weight = limit / (limit + abs(above[x] - below[x]))
                    total[x] += _shrink(fine[x] - coarse[x], limit * weight, hard)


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
            _sum_scales(stack, guide if done else None, limits[z], hard, first, last, block[z])
