"""The spectral half of a matched filter: weighted sums of neighbouring planes."""

import numpy as np

from cubeflow.core.numerics.jit import jit, jit_fused

_STRIP = 1024  # pixels


@jit
def weigh_planes(values: np.ndarray, gains: np.ndarray, blank: np.ndarray) -> None:
    """Multiply each `flat` plane by its gain. NaN becomes zero, and is marked in `blank`."""
    for z in range(len(values)):
        gain = gains[z]
        for i in range(values.shape[1]):
            blank[z, i] = values[z, i] != values[z, i]
        for i in range(values.shape[1]):
            values[z, i] = gain * values[z, i] if values[z, i] == values[z, i] else np.float32(0)


@jit_fused
def sum_planes(values: np.ndarray, first: int, last: int, taps: np.ndarray, blank: np.ndarray) -> None:
    """Replace the `flat` planes from `first` to `last` by the sum around each under its row of `taps`.

    What is `blank` becomes NaN. A ring holds the planes of a strip as they were, and stays in the cache.
    """
    width, reach = taps.shape[1], taps.shape[1] // 2
    ring, total = np.zeros((width, _STRIP), np.float32), np.empty(_STRIP, np.float32)
    for start in range(0, values.shape[1], _STRIP):
        count = min(_STRIP, values.shape[1] - start)
        for z in range(first - 2 * reach, last):
            newest, source = (
                ring[(z + reach) % width],
                values[min(max(z + reach, 0), len(values) - 1), start:],
            )
            is_inside = 0 <= z + reach < len(values)
            for i in range(count):
                newest[i], total[i] = source[i] if is_inside else np.float32(0), 0
            if z < first:
                continue
            for k in range(width):
                tap, row = taps[z, k], ring[(z - reach + k) % width]
                for i in range(count):
                    total[i] += tap * row[i]
            target, is_blank = values[z, start:], blank[z, start:]
            for i in range(count):
                value = total[i]
                target[i] = np.float32(np.nan) if is_blank[i] else value
