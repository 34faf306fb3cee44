"""The loops over every voxel of a patch. Exact zeros are flagged data."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def sum_segments(
    block: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    sides: tuple[int, int],
    stride: int,
    means: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Fill `means`, add a step every `stride` channels to `steps`, and give the means of the regions."""
    (nz, ny, nx), zero, one, most = block.shape, np.float32(0), np.float32(1), np.float32(np.inf)
    regions = np.empty((nz, -(-ny // sides[0]), -(-nx // sides[1])))
    total, weight = np.empty((sides[0], nx), np.float32), np.empty((sides[0], nx), np.float32)
    column, count = np.empty(nx, np.float32), np.empty(nx, np.float32)
    for segment in range(len(means)):
        least = weights[edges[segment] : edges[segment + 1]].sum() / 2
        for top in range(0, ny, sides[0]):  # a row of regions, which lies in one piece of memory
            rows = min(sides[0], ny - top)
            total[:], weight[:] = 0, 0
            for z in range(edges[segment], edges[segment + 1]):
                column[:], count[:], own = 0, 0, weights[z]
                for y in range(rows):
                    row, sums, shares = block[z, top + y], total[y], weight[y]
                    for x in range(nx):
                        value = row[x] if abs(row[x]) < most else zero
                        is_good = one if value != 0 else zero
                        sums[x] += own * value
                        shares[x] += own * is_good
                        column[x] += value
                        count[x] += is_good
                    if z % stride == 1 and own == weights[z - 1] == 1:
                        _add_steps(row, block[z - 1, top + y], steps[0, top + y], steps[1, top + y])
                for left in range(0, nx, sides[1]):
                    level = number = zero
                    for x in range(np.uint64(left), np.uint64(min(left + sides[1], nx))):
                        level, number = level + column[x], number + count[x]
                    is_filled = 2 * number > rows * min(sides[1], nx - left)
                    regions[z, top // sides[0], left // sides[1]] = level / number if is_filled else np.nan
            for y in range(rows):
                mean, sums, shares = means[segment, top + y], total[y], weight[y]
                for x in range(nx):
                    mean[x] = sums[x] / shares[x] if shares[x] > least else np.float32(np.nan)
    return regions


@jit
def _add_steps(row: np.ndarray, before: np.ndarray, sizes: np.ndarray, pairs: np.ndarray) -> None:
    for x in range(len(row)):
        step = abs(row[x] - before[x])
        used = (step < np.float32(np.inf)) & (row[x] != 0) & (before[x] != 0)
        sizes[x] += step if used else np.float32(0)
        pairs[x] += np.float32(used)


@jit
def standardize(planes: np.ndarray, levels: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Subtract each plane's level and multiply by a map, in place. Blanks become zero; gives the rest."""
    good, factors = np.empty(planes.shape, np.bool_), gains.reshape(-1)
    for z in range(len(planes)):
        plane, is_good, level = planes[z].reshape(-1), good[z].reshape(-1), levels[z]
        for i in range(len(plane)):
            value = (plane[i] - level) * factors[i]
            is_good[i] = abs(value) < np.float32(np.inf)
            plane[i] = value if abs(value) < np.float32(np.inf) else np.float32(0)
    return good
