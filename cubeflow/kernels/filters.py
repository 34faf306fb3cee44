"""Separable filters on the sky, and sums along the spectrum. Beyond an array, values count as zero."""

import numpy as np

from cubeflow.kernels.jit import jit

Row = np.ndarray
FWHM = np.sqrt(8 * np.log(2))  # of a Gaussian, in σ


def gaussian_taps(sigma: float, reach: float = 2.2) -> np.ndarray:
    """A Gaussian of unit sum, cut at `reach` σ."""
    radius = max(round(reach * sigma), 1)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype("float32")


@jit
def _add_four(total: Row, a: Row, b: Row, c: Row, d: Row, taps: Row, at: int) -> None:
    """Four taps a pass, so that the total is loaded and stored a quarter as often."""
    ta, tb, tc, td = taps[at], taps[at + 1], taps[at + 2], taps[at + 3]
    for x in range(len(total)):
        total[x] += (ta * a[x] + tb * b[x]) + (tc * c[x] + td * d[x])


@jit
def _correlate(
    block: np.ndarray, rows: np.ndarray, columns: np.ndarray, radius: int, step: int, out: np.ndarray
) -> None:
    ny, nx = block.shape[1:]
    taps = rows.shape[1]
    plane = np.zeros((ny + taps, nx), np.float32)
    padded, total = np.zeros(nx + taps, np.float32), np.zeros(nx, np.float32)
    middle = padded[radius : radius + nx]
    for z in range(len(block)):
        for y in range(ny):
            source, target = block[z, y], plane[y + radius]
            for x in range(nx):
                target[x] = source[x]
        for y in range(out.shape[1]):
            total[:] = 0
            for term in range(len(rows)):
                middle[:] = 0
                for k in range(0, taps, 4):
                    j = y * step + k
                    _add_four(middle, plane[j], plane[j + 1], plane[j + 2], plane[j + 3], rows[term], k)
                for k in range(0, taps, 4):
                    _add_four(
                        total, padded[k:], padded[k + 1 :], padded[k + 2 :], padded[k + 3 :], columns[term], k
                    )
            target = out[z, y]
            if step == 1:
                for x in range(nx):
                    target[x] = total[x]
            else:
                for x in range(len(target)):
                    target[x] = total[x * step]


def correlate(
    block: np.ndarray, rows: np.ndarray, columns: np.ndarray, step: int = 1, out: np.ndarray | None = None
) -> np.ndarray:
    """Correlate each plane with the sum of `outer(rows[i], columns[i])`, keeping every `step`-th pixel.

    The block holds no NaN, and the taps have one odd length. `out` may be the block itself.
    """
    rows, columns = np.atleast_2d(rows, columns)
    taps = np.zeros((2, len(rows), -(-rows.shape[1] // 4) * 4), "float32")
    taps[:, :, : rows.shape[1]] = rows, columns
    if out is None:
        out = np.empty((len(block), -(-block.shape[1] // step), -(-block.shape[2] // step)), "float32")
    _correlate(block, taps[0], taps[1], rows.shape[1] // 2, step, out)
    return out


@jit
def window_sum(block: np.ndarray, first: int, width: int, total: np.ndarray) -> None:
    """Fill the flat plane `total` with the sum of `width` planes from `first`."""
    total[:] = 0
    for z in range(max(first, 0), min(first + width, len(block))):
        plane = block[z].reshape(-1)
        for i in range(len(total)):
            total[i] += plane[i]


@jit
def boxcar(block: np.ndarray, width: int, gains: np.ndarray) -> np.ndarray:
    """Sums of `width` planes, starting `width // 2` before each, times that plane's gain."""
    out = np.empty_like(block)
    for z in range(len(block)):
        plane = out[z].reshape(-1)
        window_sum(block, z - width // 2, width, plane)
        plane *= gains[z]
    return out


@jit
def bin_weighted(
    block: np.ndarray, weights: np.ndarray, factors: tuple[int, int, int], out: np.ndarray
) -> None:
    """Sum cells of `factors` voxels into `out`, with a weight for each plane. Blanks add nothing."""
    nz, ny, nx = block.shape
    fz, fy, fx = factors
    row = np.empty(nx, np.float32)
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            target = out[k, j]
            total = target if fx == 1 else row
            total[:] = 0
            for z in range(k * fz, min(k * fz + fz, nz)):
                weight = weights[z]
                for y in range(j * fy, min(j * fy + fy, ny)):
                    source = block[z, y]
                    for x in range(nx):
                        total[x] += weight * source[x] if source[x] == source[x] else np.float32(0)
            if fx > 1:
                for i in range(len(target)):
                    target[i] = row[i * fx : i * fx + fx].sum()
