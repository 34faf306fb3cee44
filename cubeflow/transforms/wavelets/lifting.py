"""The decimated CDF 9/7 wavelet transform along the spectrum, by lifting, in place.

Each coefficient stays in the plane on which it is centred: the details of level 1 in the odd planes, those
of level 2 in planes 2, 6, 10..., and the smooth remainder in the multiples of 2**levels. The spectrum is
mirrored about its first and last sample, so any length has as many coefficients as channels.
"""

import numpy as np

from cubeflow.core.numerics.jit import jit

_STEPS = np.array([-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971], "float32")
_GAIN = 1.149604398860241  # of the smooth half, and the inverse of the details', for a DC gain of √2


def plane_levels(channels: int, levels: int) -> np.ndarray:
    """The level of each plane: from 1 for the finest details, to `levels + 1` for the smooth remainder."""
    index = np.arange(channels)
    return 1 + sum((index % 2**level == 0 for level in range(1, levels + 1)), np.zeros(channels, int))


def plane_gains(channels: int, levels: int) -> np.ndarray:
    """What turns each lifted plane into coefficients of the usual, nearly orthonormal, scale."""
    level = plane_levels(channels, levels)
    splits = min(levels, (channels - 1).bit_length())  # a single sample is not split further
    return np.where(level > levels, _GAIN**splits, _GAIN ** (level - 2.0)).astype("float32")


def spectral_reach(levels: int) -> int:
    """How many channels the forward or the inverse transform looks to each side."""
    return 4 * (2**levels - 1)


def round_trip_reach(levels: int) -> int:
    """How far both look together: at each level, a filter of nine taps is undone by one of seven."""
    return 7 * (2**levels - 1)


def planes_behind(channels: int, levels: int, wanted: slice) -> np.ndarray:
    """The planes whose coefficients reach the `wanted` channels in the inverse transform."""
    index, level = np.arange(channels), plane_levels(channels, levels)
    reach = np.where(level > levels, 3 * (2**levels - 1), 7 * 2 ** (level - 1) - 3)
    return index[(index + reach >= wanted.start) & (index - reach < wanted.stop)]


@jit
def _weight(step: np.float32, at: int, count: int) -> np.float32:
    """At either end the one neighbour counts twice, which is the mirror. Beyond them, nothing changes."""
    return step * np.float32(0 if at < 0 or at >= count else 2 if at in (0, count - 1) else 1)


@jit
def _sweep(planes: np.ndarray, stride: int, steps: np.ndarray, parity: int, first: int, last: int) -> None:
    """One level, in flat pixels `first` to `last`. Each step adds a plane's two neighbours to it.

    The four steps follow each other a plane apart, from planes of this parity, so memory is crossed once.
    """
    count = -(-len(planes) // stride)
    if count < 2:
        return
    outside = np.zeros((6, last - first), np.float32)
    for front in range(parity, count + 3, 2):
        p0, p1, p2, p3, p4, p5 = [
            planes[at * stride, first:last] if 0 <= at < count else outside[at % 6]
            for at in range(front + 1, front - 5, -1)
        ]
        a, b, c, d = [_weight(steps[step], front - step, count) for step in range(4)]
        for i in range(last - first):
            v2, v3, v4 = p2[i], p3[i], p4[i]
            v1 = p1[i] + a * (p0[i] + v2)
            v2 += b * (v1 + v3)
            v3 += c * (v2 + v4)
            v4 += d * (v3 + p5[i])
            p1[i], p2[i], p3[i], p4[i] = v1, v2, v3, v4


def lift(block: np.ndarray, levels: int) -> None:
    """Transform a C-ordered block without blanks."""
    for level in range(levels):
        _sweep(block.reshape(len(block), -1), 2**level, _STEPS, 1, 0, block[0].size)


def unlift(block: np.ndarray, levels: int, rows: slice = slice(None)) -> None:
    """Invert `lift`, in these rows of the sky."""
    first, last = (row * block.shape[2] for row in rows.indices(block.shape[1])[:2])
    for level in reversed(range(levels)):
        _sweep(block.reshape(len(block), -1), 2**level, -_STEPS[::-1], 0, first, last)
