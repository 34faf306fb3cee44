"""Threshold the starlet scales of each plane of spectral coefficients.

Where the data end, at a blank or at the edge of the sky, they step to zero, and the step puts the noise
of the coarser scales into the finer. With a wide beam that is many times the finer scale's own noise. So
each threshold rises by the coefficient of a unit step there, times the thresholds from that scale up.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.transforms.wavelets.starlet import new_stack, sky_reach, smooth_planes

PerScale = tuple[np.float32, ...]  # a tuple, so that a loop over scales unrolls


@jit
def _shrink(value: np.float32, limit: np.float32, hard: bool) -> np.float32:
    if hard:
        return value if abs(value) > limit else np.float32(0)
    return value - min(max(value, -limit), limit)


@jit
def _sum_scales(
    stack: np.ndarray,
    solution: np.ndarray | None,
    edge: np.ndarray,
    limits: PerScale,
    rises: PerScale,
    hard: bool,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """Sum the thresholded scales. A coefficient g of the last solution lowers a limit λ to λ² / (λ + |g|)."""
    for y in range(max(first, 0), min(last, len(out))):
        for x in range(out.shape[1]):
            total = np.float32(0)
            for scale in range(len(limits)):
                limit = limits[scale] + rises[scale] * edge[scale, y, x]
                if solution is not None and limit > 0:
                    limit *= limit / (limit + abs(solution[scale, y, x] - solution[scale + 1, y, x]))
                total += _shrink(stack[scale, y, x] - stack[scale + 1, y, x], limit, hard)
            out[y, x] = total


def _edge_response(flags: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """The |coefficients| of a plane that is 1 where there are data; 0 for the smooth sky."""
    smooth_planes((flags == 0).astype("float32"), 0, len(flags), stack)
    edge = abs(stack[:-1] - stack[1:])
    edge[-1] = 0
    return edge


def threshold_planes(
    block: np.ndarray,
    flags: np.ndarray,
    planes: np.ndarray,
    limits: np.ndarray,
    hard: bool,
    iterations: int,
    rows: slice,
) -> None:
    """Threshold these planes in place, at `limits[plane, scale]`, in these rows. `flags` is 0 for data.

    Each further iteration thresholds the data again, with weights from the last solution.
    """
    scales = limits.shape[1] - 1
    stack = new_stack(block, scales)
    solution = new_stack(block, scales) if iterations > 1 else None
    rises = np.cumsum(limits[:, ::-1], axis=1)[:, ::-1]
    known = None
    for z in planes:
        if (pattern := flags[z].tobytes()) != known:
            known, edge = pattern, _edge_response(flags[z], stack)
        terms = (edge, tuple(limits[z]), tuple(rises[z]), hard)
        for done in range(iterations):
            margin = (iterations - 1 - done) * sky_reach(scales)
            first, last = rows.start - margin, rows.stop + margin
            smooth_planes(block[z], first, last, solution if done else stack)
            _sum_scales(stack, solution if done else None, *terms, first, last, block[z])
