"""Separable filters on the sky, and sums along the spectrum. Beyond an array, values count as zero."""

import numpy as np

from cubeflow.core.numerics.jit import jit, jit_fused

_UNROLL = 8
_STRIP = 2048
FWHM = np.sqrt(8 * np.log(2))  # of a Gaussian, in σ


def fwhm_axes(covariance: np.ndarray) -> np.ndarray:
    """The minor and major FWHM of a Gaussian."""
    return FWHM * np.sqrt(np.linalg.eigvalsh(covariance))


def squared_distances(covariance: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """In σ² of a Gaussian, on the grid of these offsets."""
    (yy, xy), (_, xx) = covariance.tolist()
    y, x = rows[:, None], columns
    return (xx * y * y - 2 * xy * y * x + yy * x * x) / (yy * xx - xy * xy)


def gaussian_image(covariance: np.ndarray, radius: int) -> np.ndarray:
    """A Gaussian of peak 1, at the centre of a square."""
    offsets = np.arange(-radius, radius + 1)
    return np.exp(-0.5 * squared_distances(covariance, offsets, offsets))


def gaussian_taps(sigma: float, reach: float = 2.2) -> np.ndarray:
    """A Gaussian of unit sum, cut at `reach` σ."""
    radius = max(round(reach * sigma), 1)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype("float32")


@jit_fused
def _add_taps(total: np.ndarray, source: np.ndarray, stride: int, taps: np.ndarray, add: bool) -> None:
    """Set total[i] to Σ taps[k] × source[i + k stride], or `add` that. Eight taps share a store."""
    s = np.uint64(stride)  # unsigned indices need no test for wrapping, so the loop vectorises
    for k in range(0, len(taps), _UNROLL):
        t0, t1, t2, t3, t4, t5, t6, t7 = taps[k : k + _UNROLL]
        j0 = np.uint64(k) * s
        j1, j2, j3 = j0 + s, j0 + s + s, j0 + s + s + s
        j4 = j3 + s
        j5, j6, j7 = j4 + s, j4 + s + s, j4 + s + s + s
        keep = add or k > 0
        for i in range(np.uint64(len(total))):
            first = total[i] if keep else np.float32(0)
            first = first + t0 * source[i + j0] + t1 * source[i + j1] + t2 * source[i + j2]
            second = t3 * source[i + j3] + t4 * source[i + j4] + t5 * source[i + j5]
            total[i] = first + (second + t6 * source[i + j6] + t7 * source[i + j7])


@jit
def _aligned_zeros(size: int) -> np.ndarray:
    """Starting on a cache line, since a vector load that straddles two costs double."""
    buffer = np.zeros(size + 16, np.float32)
    return buffer[(-np.int64(buffer.ctypes.data) % 64) // 4 :][:size]


@jit
def _correlate(
    block: np.ndarray, rows: np.ndarray, columns: np.ndarray, radius: int, step: int, out: np.ndarray
) -> None:
    """Each plane is laid out flat with zeros between its rows, and filtered in strips that fit in L1."""
    ny, nx = block.shape[1:]
    taps, pitch = rows.shape[1], -(-(nx + radius) // 16) * 16
    strips = -(-ny * pitch // _STRIP)
    strip = 1 if step > 1 and pitch > 128 else -(-ny // (strips * step)) * step
    plane = _aligned_zeros((ny + taps + strip) * pitch)
    padded, total = _aligned_zeros(strip * pitch + taps + 16)[-radius % 16 :], _aligned_zeros(strip * pitch)
    middle = padded[radius : radius + strip * pitch]
    for z in range(len(block)):
        for y in range(ny):
            at = np.uint64((y + radius) * pitch)
            for x in range(np.uint64(nx)):
                plane[at + x] = block[z, y, x]
        for top in range(0, ny, max(strip, step)):
            for term in range(len(rows)):
                _add_taps(middle, plane[top * pitch :], pitch, rows[term], np.bool_(False))
                _add_taps(total, padded, 1, columns[term], term > 0)
            for y in range(top, min(top + strip, ny), step):
                at, row = np.uint64((y - top) * pitch), np.uint64(y // step)
                if step == 1:
                    for x in range(np.uint64(nx)):
                        out[z, row, x] = total[at + x]
                else:
                    for x in range(np.uint64(out.shape[2])):
                        out[z, row, x] = total[at + x * np.uint64(step)]


def correlate(
    block: np.ndarray, rows: np.ndarray, columns: np.ndarray, step: int = 1, out: np.ndarray | None = None
) -> np.ndarray:
    """Correlate each plane with the sum of `outer(rows[i], columns[i])`, keeping every `step`-th pixel.

    The block holds no NaN, and the taps have one odd length. `out` may be the block itself.
    """
    rows, columns = rows.reshape(-1, rows.shape[-1]), columns.reshape(-1, rows.shape[-1])
    taps = np.zeros((2, len(rows), -(-rows.shape[1] // _UNROLL) * _UNROLL), "float32")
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
    row = np.empty(out.shape[2] * fx, np.float32)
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
            for i in range(np.uint64(len(target) if fx > 1 else 0)):
                cell = np.float32(0)
                for x in range(i * np.uint64(fx), (i + np.uint64(1)) * np.uint64(fx)):
                    cell += row[x]
                target[i] = cell
