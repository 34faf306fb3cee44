"""Judge the peaks of an optical search: by all templates at once, and by their surroundings."""

import numpy as np

from cubeflow.core.numerics.jit import jit, jit_fused

SKY_REACH, PLANE_REACH = 2, 3  # of the places over which a peak's evidence is summed
_SIDE, _STEPS = 2 * SKY_REACH + 1, 2 * PLANE_REACH + 1
_NEGLIGIBLE = np.float32(8)
_VECTOR = 16  # values


@jit
def _gather(
    cube: np.ndarray, seed: np.ndarray, first: int, gains: np.ndarray, lane: int, spectra: np.ndarray
) -> None:
    """The spectra around a seed from plane `first`, with its sign, into the columns from `lane` on."""
    nz, ny, nx = cube.shape
    for k in range(len(spectra)):
        for j in range(_SIDE):
            for i in range(_SIDE):
                z, y, x = first + k, seed[1] + j - SKY_REACH, seed[2] + i - SKY_REACH
                inside = (z >= 0) & (z < nz) & (y >= 0) & (y < ny) & (x >= 0) & (x < nx)
                value = cube[z, y, x] * gains[j, i] if inside else np.float32(0)
                spectra[k, lane + j * _SIDE + i] = value if seed[3] > 0 else -value


@jit_fused
def weigh_templates(
    cubes: tuple[np.ndarray, ...],
    seeds: np.ndarray,
    taps: np.ndarray,
    reaches: np.ndarray,
    priors: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Sum prior × exp(snr² / 2) over the templates and the places around each (z, y, x, sign).

    `cubes` holds a sky-filtered cube for each size, `taps` is (shape, z, tap), `priors` (size, shape)
    in logs, and `gains` (seed, size, y, x) covers the places. Gives rows with the log of the sum, and
    the means of z, y, x, the size index and the shape's reach under it.
    """
    middle, places = taps.shape[2] // 2, len(cubes) * _SIDE**2
    lanes = -(-places // _VECTOR) * _VECTOR  # the sizes and the places on the sky, side by side
    spectra, snr = np.zeros((2 * middle + _STEPS, lanes), np.float32), np.empty(lanes, np.float32)
    logs, weighed = np.empty((_STEPS, len(taps), lanes), np.float32), np.zeros((len(seeds), 6))
    odds, highest = np.empty((len(taps), lanes), np.float32), np.empty(lanes, np.float32)
    for shape in range(len(taps)):
        for at in range(lanes):
            odds[shape, at] = priors[at // _SIDE**2, shape] if at < places else -np.inf
    for n in range(len(seeds)):
        first, sums = seeds[n, 0] - PLANE_REACH, weighed[n]
        for size in range(len(cubes)):
            _gather(cubes[size], seeds[n], first - middle, gains[n, size], size * _SIDE**2, spectra)
        for at in range(lanes):
            highest[at] = -np.inf
        for step in range(_STEPS):
            for shape in range(len(taps)):
                is_inside = 0 <= first + step < len(cubes[0])
                for at in range(lanes):
                    snr[at] = 0
                for k in range(middle - reaches[shape], (middle + reaches[shape] + 1) * is_inside):
                    tap, row = taps[shape, first + step, k], np.uint64(step + k)
                    for at in range(lanes):
                        snr[at] += tap * spectra[row, at]
                for at in range(lanes):
                    above = max(snr[at], np.float32(0))
                    log = odds[shape, at] + above * above * np.float32(0.5) if is_inside else np.float32(0)
                    logs[step, shape, at], highest[at] = log, max(highest[at], log)
        best = highest[0]
        for at in range(places):
            best = max(best, highest[at])
        for at in range(places):
            for step in range(_STEPS if highest[at] > best - _NEGLIGIBLE else 0):
                for shape in range(len(taps)):
                    if logs[step, shape, at] > best - _NEGLIGIBLE:
                        weight = np.exp(logs[step, shape, at] - best)
                        sums[0] += weight
                        sums[1] += weight * (step - PLANE_REACH)
                        sums[2] += weight * (at // _SIDE % _SIDE - SKY_REACH)
                        sums[3] += weight * (at % _SIDE - SKY_REACH)
                        sums[4] += weight * (at // _SIDE**2)
                        sums[5] += weight * reaches[shape]
        for i in range(1, 6):
            sums[i] /= sums[0]
        sums[0] = best + np.log(sums[0])
    return weighed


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
    kept = np.empty(len(seeds), np.bool_)
    for at in range(len(seeds)):
        kept[at] = True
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
def find_summits(
    cubes: tuple[np.ndarray, ...],
    gains: np.ndarray,
    width: int,
    starts: np.ndarray,
    reach: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """The highest boxcar sum that each peak reaches without descending far.

    `starts` are rows of (z, y, x, size, sign), in which a boxcar is placed by its first plane, and `limits`
    of (drop, ceiling). Far is both the drop and half of the peak's height. Gives rows of (z, y, x, whether
    it exceeds the ceiling).
    """
    (nz, ny, nx), tops = cubes[0].shape, np.zeros((len(starts), 4), np.int64)
    seen = np.zeros((2 * reach[0] + 1, 2 * reach[1] + 1, 2 * reach[2] + 1), np.int64)  # by which peak, from 1
    stack = np.empty((seen.size + 1, 3), np.int64)
    for n in range(len(starts)):
        z0, y0, x0, size, sign = starts[n, 0], starts[n, 1], starts[n, 2], starts[n, 3], starts[n, 4]
        cube, gain, top, held = cubes[size], gains[size], tops[n], 1
        top[0], top[1], top[2], stack[0, 0], stack[0, 1], stack[0, 2] = z0, y0, x0, z0, y0, x0
        highest = sign * _height(cube, gain, width, z0, y0, x0)
        level = max(min(highest - limits[n, 0], 0.5 * highest), 1.7)
        while held and not top[3]:
            held -= 1
            z, y, x = stack[held, 0], stack[held, 1], stack[held, 2]
            for side in range(6):
                axis, step = side // 2, side % 2 * 2 - 1
                k, j, i = z + step * (axis == 0), y + step * (axis == 1), x + step * (axis == 2)
                is_near = (abs(k - z0) <= reach[0]) & (abs(j - y0) <= reach[1]) & (abs(i - x0) <= reach[2])
                inside = (k >= 0) & (k <= nz - width) & (j >= 0) & (j < ny) & (i >= 0) & (i < nx)
                at = k - z0 + reach[0], j - y0 + reach[1], i - x0 + reach[2]
                if not (is_near & inside) or seen[at] > n:
                    continue
                seen[at], height = n + 1, sign * _height(cube, gain, width, k, j, i)
                top[3] |= height > limits[n, 1]
                if height > highest:
                    top[0], top[1], top[2], highest = k, j, i, height
                if height > level:
                    stack[held, 0], stack[held, 1], stack[held, 2] = k, j, i
                    held += 1
    return tops
