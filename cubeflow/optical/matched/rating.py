"""Judge the peaks of an optical search: by all templates at once, and by their surroundings."""

import numpy as np

from cubeflow.core.numerics.jit import jit

SKY_REACH, PLANE_REACH = 2, 3  # of the places over which a peak's evidence is summed
_NEGLIGIBLE = 8.0
_LANES = 32  # the places on the sky, padded to whole vectors


@jit
def weigh_templates(
    cubes: tuple[np.ndarray, ...],
    seed: np.ndarray,
    sign: float,
    taps: np.ndarray,
    reaches: np.ndarray,
    priors: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Sum prior × exp(snr² / 2) over the templates and the places around a seed.

    `cubes` holds a sky-filtered cube for each size, `taps` is (shape, z, tap), `priors` (size, shape)
    in logs, and `gains` (size, y, x) covers the places. Gives the log of the sum, and the means of
    z, y, x, the size index and the shape's reach under it.
    """
    (nz, ny, nx), middle, side = cubes[0].shape, taps.shape[2] // 2, 2 * SKY_REACH + 1
    first, reach = seed[0] - PLANE_REACH - middle, 2 * (PLANE_REACH + middle) + 1
    spectra = np.zeros((reach, _LANES), np.float32)
    logs = np.zeros((len(cubes), 2 * PLANE_REACH + 1, len(taps), _LANES), np.float32)
    for size in range(len(cubes)):
        cube = cubes[size]
        for k in range(max(-first, 0), min(reach, nz - first)):
            for j in range(max(SKY_REACH - seed[1], 0), min(side, ny - seed[1] + SKY_REACH)):
                for i in range(max(SKY_REACH - seed[2], 0), min(side, nx - seed[2] + SKY_REACH)):
                    value = cube[first + k, seed[1] + j - SKY_REACH, seed[2] + i - SKY_REACH]
                    spectra[k, j * side + i] = sign * value * gains[size, j, i]
        for step in range(max(PLANE_REACH - seed[0], 0), min(logs.shape[1], nz - seed[0] + PLANE_REACH)):
            for shape in range(len(taps)):
                snr = logs[size, step, shape]
                for k in range(middle - reaches[shape], middle + reaches[shape] + 1):
                    tap, row = taps[shape, seed[0] + step - PLANE_REACH, k], np.uint64(step + k)
                    for at in range(np.uint64(_LANES)):
                        snr[at] += tap * spectra[row, at]
                for at in range(np.uint64(_LANES)):
                    snr[at] = priors[size, shape] + max(snr[at], 0) ** 2 / 2
    best, sums = logs.max(), np.zeros(6)
    for size, step, shape in np.ndindex(logs.shape[:3]):
        for at in range(side * side):
            if logs[size, step, shape, at] > best - _NEGLIGIBLE:
                weight = np.exp(logs[size, step, shape, at] - best)
                values = (
                    1,
                    step - PLANE_REACH,
                    at // side - SKY_REACH,
                    at % side - SKY_REACH,
                    size,
                    reaches[shape],
                )
                for i in range(6):
                    sums[i] += weight * values[i]
    sums[1:] /= sums[0]
    sums[0] = best + np.log(sums[0])
    return sums


@jit
def strongest_boxcar(
    cubes: tuple[np.ndarray, ...],
    seeds: np.ndarray,
    snr: np.ndarray,
    origin: int,
    widths: np.ndarray,
    strides: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Whether no other boxcar about the same centre is stronger than each seed of `scan`, at (z, y, x).

    Only a boxcar that `scan` tries counts, so that a stronger seed is sure to lie nearby.
    """
    kept = np.ones(len(seeds), np.bool_)
    for at in range(len(seeds)):
        for size in range(len(cubes)):
            for w in range(len(widths)):
                z = (seeds[at, 0] - widths[w] // 2 + origin) // strides[w] * strides[w] - origin
                if z >= 0 and z + widths[w] <= len(cubes[0]):
                    other = _height(cubes[size], gains[size, w], widths[w], z, seeds[at, 1], seeds[at, 2])
                    kept[at] &= other / snr[at] < 1.02
    return kept


@jit
def _height(cube: np.ndarray, gains: np.ndarray, width: int, z: int, y: int, x: int) -> float:
    total = np.float32(0)
    for k in range(z, z + width):
        total += cube[k, y, x]
    return total * gains[z]


@jit
def summit(
    cube: np.ndarray,
    gains: np.ndarray,
    width: int,
    start: np.ndarray,
    reach: np.ndarray,
    sign: float,
    drop: float,
    ceiling: float,
) -> tuple[int, int, int, bool]:
    """The highest boxcar sum that a peak reaches without descending far, and whether it exceeds `ceiling`.

    Far is both `drop` and half of the peak's height. A boxcar is placed by its first plane.
    """
    low = np.maximum(start - reach, 0)
    high = np.minimum(start + reach + 1, np.array([len(cube) - width + 1, cube.shape[1], cube.shape[2]]))
    seen = np.zeros((high[0] - low[0], high[1] - low[1], high[2] - low[2]), np.bool_)
    top, stack = (start[0], start[1], start[2]), [(start[0], start[1], start[2])]
    own = highest = sign * _height(cube, gains, width, start[0], start[1], start[2])
    level = max(min(own - drop, 0.5 * own), 1.7)
    while stack:
        z, y, x = stack.pop()
        for k, j, i in (
            (z - 1, y, x),
            (z + 1, y, x),
            (z, y - 1, x),
            (z, y + 1, x),
            (z, y, x - 1),
            (z, y, x + 1),
        ):
            inside = low[0] <= k < high[0] and low[1] <= j < high[1] and low[2] <= i < high[2]
            if not inside or seen[k - low[0], j - low[1], i - low[2]]:
                continue
            seen[k - low[0], j - low[1], i - low[2]] = True
            height = sign * _height(cube, gains, width, k, j, i)
            if height > ceiling:
                return k, j, i, True
            if height > highest:
                top, highest = (k, j, i), height
            if height > level:
                stack.append((k, j, i))
    return top[0], top[1], top[2], False
