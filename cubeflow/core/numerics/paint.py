"""Add images, each with its spectrum, to a block; and give white noise its neighbours' correlation."""

import numpy as np

from cubeflow.core.numerics.jit import jit


@jit
def add_products(block: np.ndarray, corner: tuple, spectra: np.ndarray, images: np.ndarray) -> None:
    """block += Σ spectra[k] ⊗ images[k], whose first voxel is at `corner`. What lies outside is dropped."""
    z0, y0, x0 = corner
    left, right = max(x0, 0), min(x0 + images.shape[2], block.shape[2])
    if left >= right:
        return
    for z in range(max(z0, 0), min(z0 + spectra.shape[1], block.shape[0])):
        for term in range(len(images)):
            value = spectra[term, z - z0]
            for y in range(max(y0, 0), min(y0 + images.shape[1], block.shape[1])):
                row, source = block[z, y, left:right], images[term, y - y0, left - x0 : right - x0]
                for x in range(np.uint64(right - left)):
                    row[x] += value * source[x]


def share_with_neighbours(white: np.ndarray, correlation: float) -> np.ndarray:
    """Unit noise, one shorter on each axis, in which next neighbours correlate and no others."""
    angle = np.arcsin(2 * correlation) / 2  # taps (cos, sin) correlate at sin × cos
    own, other = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return _mix(white, own, other)


@jit
def _mix(white: np.ndarray, own: float, other: float) -> np.ndarray:
    nz, ny, nx = white.shape
    out, plane = np.empty((nz - 1, ny - 1, nx - 1), np.float32), np.empty((ny, nx - 1), np.float32)
    for z in range(nz - 1):
        for y in range(ny):
            near, far, row = white[z, y], white[z + 1, y], plane[y]
            for x in range(nx - 1):
                row[x] = own * (own * near[x] + other * far[x]) + other * (
                    own * near[x + 1] + other * far[x + 1]
                )
        for y in range(ny - 1):
            near, far, row = plane[y], plane[y + 1], out[z, y]
            for x in range(nx - 1):
                row[x] = own * near[x] + other * far[x]
    return out
