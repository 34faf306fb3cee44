"""The error of each voxel of an optical cube, and which voxels have none."""

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.robust import APART

HUGE = np.float32(3e38)
_DIFFERENT = np.float32(1.7)
_QUIETEST, _PADDING = np.float32(0.7), np.float32(0.003)  # of the variance that is expected
_SPIKE = np.float32(5)  # σ


def flat(block: np.ndarray) -> np.ndarray:
    """A view as (plane, pixel). One long loop runs faster than one for each row, and compiles sooner."""
    return block.reshape(len(block), block.shape[1] * block.shape[2], copy=False)


@jit
def inverse_errors(
    data: np.ndarray, variance: np.ndarray, field: np.ndarray, left: int, levels: np.ndarray, out: np.ndarray
) -> None:
    """Write 1 / (scale × σ), or 0 for a blank or zero voxel. `variance` and `field` start `left` sooner.

    `levels` has a row for each plane: the scale, its typical variance, and that between the sky lines.

    A pipeline's variance rises with the voxel's own noise, so weighting by it biases the data low.
    The voxels `APART` columns away give the variance instead, unless this one's is plainly different.
    At an edge, a variance from a few exposures or a shifted frame may be near zero. No voxel is taken to be
    much quieter than its plane and its spaxel allow, and one that claims to be far quieter is padding.
    """
    count = data.shape[2]
    ratios = np.zeros(count + 2 * APART, np.float32)
    held, before, own, after = ratios[APART - left :], ratios, ratios[APART:], ratios[2 * APART :]
    for z in range(len(data)):
        scale, typical, darkest = levels[z, 0], levels[z, 1], levels[z, 2]
        for y in range(data.shape[1]):
            for x in range(variance.shape[2]):
                factor = np.float32(1) / (field[y, x] * field[y, x])
                ratio, usual = variance[z, y, x] * factor, min(typical, max(typical * factor, darkest))
                good = (ratio > _PADDING * usual) & (ratio < HUGE)
                held[x] = max(ratio, _QUIETEST * usual) if good else np.float32(0)
            local = field[y, left:]
            for x in range(count):
                near, size = before[x] + after[x], abs(data[z, y, x])
                near = np.float32(0.5) * near if min(before[x], after[x]) > 0 else near
                used = near if (own[x] < _DIFFERENT * near) & (near < _DIFFERENT * own[x]) else own[x]
                inverse = np.float32(1) / (scale * local[x] * np.sqrt(used))
                out[z, y, x] = inverse if (size > 0) & (size < HUGE) & (used > 0) else np.float32(0)


def blank_spikes(block: np.ndarray, inverse: np.ndarray, contrast: float) -> np.ndarray:
    """Blank the voxels far above `contrast` times the median size of the nine around them.

    Such a voxel, of either sign, is sharper than the seeing allows. Gives their (z, y, x).
    """
    places = np.transpose(np.unravel_index(np.array(_spikes(block, inverse, contrast), int), block.shape))
    block[*places.T] = inverse[*places.T] = 0
    return places


@jit
def _spikes(block: np.ndarray, inverse: np.ndarray, contrast: float) -> list[int]:
    found, (nz, ny, nx) = [], block.shape
    for z in range(nz):
        for y in range(ny):
            high = False
            for x in range(nx):
                high |= abs(block[z, y, x] * inverse[z, y, x]) > _SPIKE
            for x in range(nx if high else 0):
                if not abs(block[z, y, x] * inverse[z, y, x]) > _SPIKE:
                    continue
                most, valid, small = (abs(block[z, y, x]) - _SPIKE / inverse[z, y, x]) / contrast, 0, 0
                for j in range(max(y - 1, 0), min(y + 2, ny)):
                    for i in range(max(x - 1, 0), min(x + 2, nx)):
                        valid += inverse[z, j, i] > 0
                        small += (inverse[z, j, i] > 0) & (abs(block[z, j, i]) < most)
                if 2 * small >= valid:
                    found.append((z * ny + y) * nx + x)
    return found


@jit
def zero_blanks(values: np.ndarray, inverse: np.ndarray) -> None:
    """Where there is no error. Both are `flat`."""
    for z in range(len(values)):
        for i in range(values.shape[1]):
            values[z, i] = values[z, i] if inverse[z, i] > 0 else np.float32(0)


@jit
def whiten(values: np.ndarray, inverse: np.ndarray, gains: np.ndarray, blank: np.float32) -> None:
    """Multiply `flat` values by their inverse errors and by each plane's gain, or make them `blank`."""
    for z in range(len(values)):
        gain = gains[z]
        for i in range(values.shape[1]):
            snr = values[z, i] * inverse[z, i] * gain
            values[z, i] = snr if inverse[z, i] > 0 else blank
