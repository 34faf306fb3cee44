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
    total, weight = np.empty(nx, np.float32), np.empty(nx, np.float32)
    for top in range(0, ny, sides[0]):
        sums, counts = np.zeros((nz, nx), np.float32), np.zeros((nz, nx), np.float32)
        for y in range(top, min(top + sides[0], ny)):
            sizes, pairs = steps[0, y], steps[1, y]
            for segment in range(len(means)):
                total[:], weight[:] = 0, 0
                for z in range(edges[segment], edges[segment + 1]):
                    row, own, column, count = block[z, y], weights[z], sums[z], counts[z]
                    for x in range(nx):
                        value = row[x] if abs(row[x]) < most else zero
                        is_good = one if value != 0 else zero
                        total[x] += own * value
                        weight[x] += own * is_good
                        column[x] += value
                        count[x] += is_good
                    before = block[z - 1, y]
                    for x in range(nx if z % stride == 1 and own == weights[z - 1] == 1 else 0):
                        step = abs(row[x] - before[x])
                        used = (step < most) & (row[x] != 0) & (before[x] != 0)
                        sizes[x] += step if used else zero
                        pairs[x] += one if used else zero
                least, mean = weights[edges[segment] : edges[segment + 1]].sum() / 2, means[segment, y]
                for x in range(nx):
                    mean[x] = total[x] / weight[x] if weight[x] > least else np.float32(np.nan)
        for z in range(nz):
            for left in range(0, nx, sides[1]):
                number = counts[z, left : left + sides[1]].sum()
                level = sums[z, left : left + sides[1]].sum() / number
                is_filled = 2 * number > min(sides[0], ny - top) * min(sides[1], nx - left)
                regions[z, top // sides[0], left // sides[1]] = level if is_filled else np.nan
    return regions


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
