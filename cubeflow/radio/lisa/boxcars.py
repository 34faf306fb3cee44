"""The best boxcar near each of many places."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def best_boxcars(block: np.ndarray, places: np.ndarray, widths: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For rows of (z, y, x, sign), rows of (first z, y, x, width index, snr).

    It tries every boxcar that holds the place's plane or ends beside it, within a pixel on the sky.
    `gains`, of shape (width, z), turn the sums of a sky-filtered block into signal-to-noise.
    """
    nz, ny, nx = block.shape
    best, sums = np.zeros((len(places), 5)), np.zeros(2 * widths[-1] + 2)
    for at in range(len(places)):
        z, y, x, sign = places[at]
        best[at, :3] = places[at, :3]
        low, high = max(z - widths[-1], 0), min(z + widths[-1] + 1, nz)
        for j in range(max(y - 1, 0), min(y + 2, ny)):
            for i in range(max(x - 1, 0), min(x + 2, nx)):
                for k in range(low, high):
                    sums[k - low + 1] = sums[k - low] + sign * block[k, j, i]
                for w, width in enumerate(widths):
                    for first in range(max(z - width, 0), min(z + 1, nz - width) + 1):
                        snr = (sums[first - low + width] - sums[first - low]) * gains[w, first]
                        if snr > best[at, 4]:
                            best[at] = float(first), float(j), float(i), float(w), snr
    return best
