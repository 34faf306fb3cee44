"""Scan a block with the template bank, and thin the peaks to one for each feature."""

import numpy as np

from cubeflow.core.numerics.jit import jit

STEPS_PER_SIGMA = 256  # integer sums are the same however the tiles cut a plane
NEGATIVE_CLIP = 5  # σ; values further below zero count as this, so that absorption weighs little
_SAMPLED_ROWS = 4
_STRIP = 4096  # cells; whole rows of a plane are summed as one line, which stays in the cache


@jit
def _box_sum(block: np.ndarray, planes: np.ndarray, y: int, x: int) -> np.float32:
    total = np.float32(0)
    for k in planes:
        total += block[k, y, x]
    return total


@jit
def _is_peak(
    block: np.ndarray,
    planes: np.ndarray,
    gains: np.ndarray,
    place: tuple[int, int, int],
    width: int,
    stride: int,
    snr: float,
) -> bool:
    """Whether no neighbouring placement of the template is stronger. A tie goes to the first."""
    (z, y, x), nz, (_, ny, nx) = place, len(planes), block.shape
    for k in range(z - stride, z + stride + 1, stride):
        for j in range(max(y - 1, 0), min(y + 2, ny) if 0 <= k <= nz - width else 0):
            for i in range(max(x - 1, 0), min(x + 2, nx)):
                other = np.sign(snr) * (_box_sum(block, planes[k : k + width], j, i) * gains[k])
                if other > abs(snr) or (other == abs(snr) and (k, j, i) < (z, y, x)):
                    return False
    return True


@jit
def _negatives(sums: np.ndarray, first: int, length: int, gain: np.float32) -> tuple[np.int32, np.int32]:
    """The summed size, in steps, and the number of the negative values in a part of a line."""
    total, count, scale = np.int32(0), np.int32(0), np.float32(-STEPS_PER_SIGMA) * gain
    for i in range(np.uint64(first), np.uint64(first + length)):
        value = min(sums[i] * scale, np.float32(NEGATIVE_CLIP * STEPS_PER_SIGMA))
        used = value > 0
        total = np.int32(total + np.int32(value + np.float32(0.5) if used else np.float32(0)))
        count = np.int32(count + used)
    return total, count


@jit
def _next_beyond(sums: np.ndarray, first: int, limit: np.float32) -> np.int64:
    """The index of the next sum beyond ±`limit`. There must be one."""
    at = np.uint64(first)
    while not abs(sums[at]) > limit:
        at += np.uint64(1)
    return np.int64(at)


@jit
def _add_and_count(total: np.ndarray, cells: np.ndarray, first: int, limit: np.float32) -> np.int32:
    """Add the cells from `first` on, and count the sums beyond ±`limit`."""
    count, at = np.int32(0), np.uint64(first)
    for i in range(np.uint64(len(total))):
        total[i] += cells[at + i]
        count = np.int32(count + (abs(total[i]) > limit))
    return count


@jit
def scan(
    block: np.ndarray,
    planes: np.ndarray,
    core: np.ndarray,
    origin: np.ndarray,
    widths: np.ndarray,
    strides: np.ndarray,
    gains: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the peaks of either sign in boxcar sums of a sky-filtered block.

    A boxcar belongs to the core, of shape (2, 3), that holds its first plane, and starts only at
    global multiples of its stride. `gains`, of shape (width, z), turn sums into signal-to-noise.
    Gives the peaks as rows of (z, y, x, width index, snr), and for each (width, z) the summed size
    and the number of the sampled negative values. `planes` says where the block holds each z.
    """
    (z0, y0, x0), (z1, y1, x1) = core
    peaks = [(0.0, 0.0, 0.0, 0.0, 0.0) for _ in range(0)]
    negatives = np.zeros((len(widths), z1 - z0, 2), np.int64)
    nz, (_, ny, nx), cells = len(planes), block.shape, block.reshape(-1)
    rows = max(_STRIP // nx, 1)
    total = np.empty(rows * nx, np.float32)
    for top in range(y0, y1, rows):
        bottom = min(top + rows, y1)
        strip = total[: (bottom - top) * nx]
        for z in range(z0, z1):
            strip[:] = 0
            summed = 0
            for w in range(len(widths)):
                if (z + origin[0]) % strides[w] or z + widths[w] > nz:
                    break
                limit, hits = np.float32(threshold) / gains[w, z], np.int32(0)
                for k in range(z + summed, z + widths[w]):
                    hits = _add_and_count(strip, cells, (planes[k] * ny + top) * nx, limit)
                summed = widths[w]
                for y in range(top + -(top + origin[1]) % _SAMPLED_ROWS, bottom, _SAMPLED_ROWS):
                    size, count = _negatives(strip, (y - top) * nx + x0, x1 - x0, gains[w, z])
                    negatives[w, z - z0, 0] += size
                    negatives[w, z - z0, 1] += count
                at = -1
                for _ in range(hits):
                    at = _next_beyond(strip, at + 1, limit)
                    y, x, snr = top + at // nx, at % nx, strip[at] * gains[w, z]
                    if x0 <= x < x1 and _is_peak(
                        block, planes, gains[w], (z, y, x), widths[w], strides[w], snr
                    ):
                        peaks.append((float(z), float(y), float(x), float(w), np.float64(snr)))
    table = np.empty((len(peaks), 5))
    for at, peak in enumerate(peaks):
        for column in range(5):
            table[at, column] = peak[column]
    return table, negatives


@jit
def template_sums(block: np.ndarray, places: np.ndarray, widths: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """The sum of the block under a separable template at each (z, y, x). Its planes wrap around."""
    radius, sums = len(taps) // 2, np.zeros(len(places))
    for at in range(len(places)):
        z, y, x = places[at]
        left, right = max(x - radius, 0), min(x + radius + 1, block.shape[2])
        columns = np.zeros(right - left, np.float32)
        for k in range(z, z + widths[at]):
            for j in range(max(y - radius, 0), min(y + radius + 1, block.shape[1])):
                row, tap = block[k % len(block), j, left:right], taps[j - y + radius]
                for i in range(len(row)):
                    columns[i] += tap * row[i]
        for i in range(len(columns)):
            sums[at] += columns[i] * taps[left + i - x + radius]
    return sums


@jit
def _overlap(peaks: np.ndarray, a: int, b: int) -> float:
    """For two rows of (z, y, x, width, σ): how their templates correlate, or 1 if they mark one feature."""
    apart, width, other_width = abs(peaks[a, 0] - peaks[b, 0]), peaks[a, 3], peaks[b, 3]
    shared = min((width + other_width) / 2 - apart, width, other_width)
    if shared <= 0:
        return 0
    distance2 = (peaks[a, 1] - peaks[b, 1]) ** 2 + (peaks[a, 2] - peaks[b, 2]) ** 2
    sigma, other_sigma = peaks[a, 4], peaks[b, 4]
    spread2 = sigma**2 + other_sigma**2
    on_sky = 2 * sigma * other_sigma / spread2 * np.exp(-distance2 / (2 * spread2))
    correlation = on_sky * shared / np.sqrt(width * other_width)
    holds_centre = distance2 < 1.5 * spread2 and 2 * apart <= max(width, other_width)
    return 1 if holds_centre or correlation > 0.2 else correlation


def _cells(peaks: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A cell for each peak, the offsets to the cells around it, and each cell's empty list."""
    (nz, ny, nx), cells = (peaks[:, :3].max(0) / reach).astype(int) + 3, np.zeros(len(peaks), int)
    for axis, count in enumerate((nz, ny, nx)):
        cells *= count
        cells += (peaks[:, axis] / reach[axis]).astype("int32") + 1
    around = np.array([(k * ny + j) * nx + i for k in (-1, 0, 1) for j in (-1, 0, 1) for i in (-1, 0, 1)])
    return cells, around, np.full(nz * ny * nx, -1, np.int32)


def strongest(peaks: np.ndarray, snr: np.ndarray, least: float) -> np.ndarray:
    """Which peaks to keep, of rows (z, y, x, width, σ) in falling strength.

    A peak must still reach `least` without the signal that stronger ones put into its template.
    """
    _, _, _, width, sigma = peaks.T
    cells, around, head = _cells(peaks, np.array([width.max(), 4 * sigma.max(), 4 * sigma.max()]))
    keep = np.ones(len(peaks), bool)
    _thin(peaks, snr, float(least), cells, around, head, np.full(len(peaks), -1, "int32"), keep)
    return keep


@jit
def _thin(
    peaks: np.ndarray,
    snr: np.ndarray,
    least: float,
    cells: np.ndarray,
    around: np.ndarray,
    head: np.ndarray,
    following: np.ndarray,
    keep: np.ndarray,
) -> None:
    """The peaks kept in each cell are a linked list, from its `head` through `following`."""
    for at in range(len(peaks)):
        own = abs(snr[at])
        for offset in around:
            other = head[cells[at] + offset]
            while other >= 0 and own >= least:
                if snr[other] * snr[at] > 0:
                    own -= abs(snr[other]) * _overlap(peaks, other, at)
                other = following[other]
        keep[at] = own >= least
        if keep[at]:
            following[at], head[cells[at]] = head[cells[at]], at
