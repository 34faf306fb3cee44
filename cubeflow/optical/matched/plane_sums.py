"""The spectral half of a matched filter: weighted sums of neighbouring planes."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def weigh_planes(values: np.ndarray, gains: np.ndarray, blank: np.ndarray) -> None:
    """Multiply each `flat` plane by its gain. NaN becomes zero, and is marked in `blank`."""
    for z in range(len(values)):
        gain = gains[z]
        for i in range(values.shape[1]):
            blank[z, i] = values[z, i] != values[z, i]
        for i in range(values.shape[1]):
            values[z, i] = gain * values[z, i] if values[z, i] == values[z, i] else np.float32(0)


@jit
def sum_planes(values: np.ndarray, z: int, taps: np.ndarray, blank: np.ndarray, total: np.ndarray) -> None:
    """Sum the `flat` planes around plane `z` under the `taps`; NaN where that plane is `blank`."""
    reach = len(taps) // 2
    for i in range(len(total)):
        total[i] = np.float32(np.nan) if blank[z, i] else np.float32(0)
    for k in range(max(z - reach, 0), min(z + reach + 1, len(values))):
        tap = taps[k - z + reach]
        for i in range(len(total)):
            total[i] += tap * values[k, i]
