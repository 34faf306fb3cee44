"""The greatest value of each spectrum, tested against the least ones."""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.jit import jit

NOISE, ABOVE, PEAK = range(3)  # the classes of the proposition map


@jit
def _is_extreme(block: np.ndarray, z: int, y: int, x: int) -> bool:
    """Whether a voxel is further from 0 than its 26 neighbours. A tie goes to the first."""
    sign, height = np.sign(block[z, y, x]), abs(block[z, y, x])
    for k in range(max(z - 1, 0), min(z + 2, block.shape[0])):
        for j in range(max(y - 1, 0), min(y + 2, block.shape[1])):
            for i in range(max(x - 1, 0), min(x + 2, block.shape[2])):
                other = sign * block[k, j, i]
                if other > height or (other == height and (k, j, i) < (z, y, x)):
                    return False
    return True


@jit
def scan_extremes(
    block: np.ndarray, start: tuple[int, int, int], stop: tuple[int, int, int], floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Between two corners: maps of (maximum, its plane, minimum), and flat indices of peaks past ±floor."""
    maps = np.full((3, stop[1] - start[1], stop[2] - start[2]), -np.inf, np.float32)
    maps[2] = np.inf
    peaks = []
    for z in range(start[0], stop[0]):
        for y in range(start[1], stop[1]):
            row = block[z, y][start[2] : stop[2]]
            highest, plane, lowest = maps[0, y - start[1]], maps[1, y - start[1]], maps[2, y - start[1]]
            beyond = 0
            for x in range(len(row)):
                higher = row[x] > highest[x]
                highest[x] = row[x] if higher else highest[x]
                plane[x] = np.float32(z) if higher else plane[x]
                lowest[x] = row[x] if row[x] < lowest[x] else lowest[x]
                beyond += abs(row[x]) > floor
            for x in range(len(row) if beyond else 0):
                if abs(row[x]) > floor and _is_extreme(block, z, y, x + start[2]):
                    peaks.append((z * block.shape[1] + y) * block.shape[2] + x + start[2])
    return maps, np.array(peaks, np.int64)


def p_values(maxima: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The share of the sorted `null` that reaches each value, which counts itself."""
    return np.where(
        np.isnan(maxima), np.nan, (1 + len(null) - np.searchsorted(null, maxima)) / (1 + len(null))
    )


def discovery_threshold(maxima: np.ndarray, null: np.ndarray, rate: float) -> float:
    """The level that the discoveries of Benjamini and Hochberg's procedure exceed."""
    from scipy import stats  # slow to import

    tested = maxima[np.isfinite(maxima)]
    found = stats.false_discovery_control(p_values(tested, null)) <= rate
    return float(tested[~found].max(initial=null[0]))


def proposition_map(maxima: np.ndarray, threshold: float) -> np.ndarray:
    """The class of each pixel: `NOISE`, `ABOVE` the threshold, or a `PEAK` above it."""
    maxima = np.nan_to_num(maxima, nan=-np.inf)
    above = maxima > threshold
    return above.astype("int8") + (above & (maxima == ndimage.maximum_filter(maxima, 3, mode="nearest")))
