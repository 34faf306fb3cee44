"""What sky subtraction leaves behind: an offset in each plane, and patterns that follow the sky lines."""

import warnings

import numpy as np
from scipy import ndimage

from cubeflow.kernels.jit import jit
from cubeflow.kernels.smoothing import MAD_TO_SIGMA, bin_map, steady

TERMS = 3  # an error in the sky lines' flux, wavelength and width
CELL = 4  # pixels; about one seeing disc
_NULL_SHIFT = 9  # planes; moved this far, the terms miss the sky lines and see noise alone
_OUTLIER = np.float32(4)


def sky_strength(sigma: np.ndarray) -> np.ndarray:
    """The variance that sky lines add to each plane, as a share of the variance between them."""
    floor = ndimage.percentile_filter(sigma, 25, min(151, len(sigma)), mode="mirror")
    return np.maximum((sigma / floor) ** 2 - 1, 0)


def sky_terms(sigma: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Orthonormal spectra, in σ, for errors in the sky lines; then as many that miss the lines."""
    if len(sigma) < 4 * _NULL_SHIFT:
        return np.zeros((2 * TERMS, len(sigma)), "float32")
    lines = np.maximum(strength - 0.1, 0) / (1 + strength) * (sigma / sigma.mean()) ** 2
    terms = (
        np.array([lines, np.gradient(lines), np.convolve(lines, [1, -2, 1], "same")]) * sigma.mean() / sigma
    )
    basis, sizes = np.linalg.qr(terms.T)
    terms = basis.T * (abs(np.diag(sizes)) > 0.5)[:, None]
    return np.concatenate([terms, np.roll(terms, _NULL_SHIFT, axis=1)]).astype("float32")


@jit
def cell_sums(block: np.ndarray, inverse: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """For each plane and cell, the sums of w r and of w, with r and w in units of the plane's `sigma`."""
    nz, ny, nx = block.shape
    sums = np.zeros((2, nz, -(-ny // CELL), -(-nx // CELL)), np.float32)
    total, weight = np.empty(nx, np.float32), np.empty(nx, np.float32)
    for z in range(nz):
        unit = np.float32(sigma[z])
        for top in range(0, ny, CELL):
            total[:], weight[:] = 0, 0
            for y in range(top, min(top + CELL, ny)):
                row, errors = block[z, y], inverse[z, y]
                for x in range(nx):
                    total[x] += row[x] * errors[x] * (errors[x] * unit)
                    weight[x] += (errors[x] * unit) ** 2
            for x in range(nx):
                sums[0, z, top // CELL, x // CELL] += total[x]
                sums[1, z, top // CELL, x // CELL] += weight[x]
    return sums.reshape(2, nz, -1)


def plane_offsets(total: np.ndarray, weight: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The offset of each plane in its σ, from `cell_sums`.

    Away from the sky lines it is the lowest mode of the cells, so that a nebula may fill most of the field.
    """
    offsets, live = np.zeros(len(total)), (weight > 0).sum(1) >= 9
    if live.sum() < 3:
        return offsets
    total, weight, strength = total[live], weight[live], strength[live]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        means, errors = total / weight, weight**-0.5
        ordered, count = np.sort(means, axis=1), (weight > 0).sum(1, keepdims=True)
        low, middle = (np.take_along_axis(ordered, (count * q).astype(int), 1) for q in (0.159, 0.5))
        typical = np.sqrt(count / weight.sum(1, keepdims=True))
        spread = (middle - low) / typical
        usual = max(float(np.median(spread)), 0.5)
        spread = np.clip(spread, usual, usual * (1 + 3 * strength[:, None]))
        level = low + spread * typical
        for _ in range(4):
            kept = abs(means - level) < 2.5 * spread * errors
            held = (weight * kept).sum(1, keepdims=True)
            level = np.where(held > 0, (total * kept).sum(1, keepdims=True) / held, level)
    error = 1.1 * usual / np.sqrt(weight.sum(1))
    score = np.minimum(level[:, 0], 0.7 + 3 * strength) / error
    # In a small field the estimate is noisy and holds the sources, so only its significant part is kept.
    for group in (strength > 0.3, strength <= 0.3):
        if group.any():
            score[group] = steady(score[group], np.ones(group.sum()), len(score))[0]
    offsets[live] = score * error
    return offsets


@jit
def project(block: np.ndarray, inverse: np.ndarray, offsets: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The amplitude of each term in each spectrum, in σ. Outliers, such as bright lines, are left out."""
    maps = np.zeros((len(terms), block.shape[1], block.shape[2]), np.float32)
    row = np.empty(block.shape[2], np.float32)
    for y in range(block.shape[1]):
        for z in range(len(block)):
            values, errors, offset = block[z, y], inverse[z, y], np.float32(offsets[z])
            for x in range(len(row)):
                value = (values[x] - offset) * errors[x]
                row[x] = value if abs(value) < _OUTLIER else np.float32(0)
            for k in range(len(terms)):
                out, term = maps[k, y], terms[k, z]
                for x in range(len(row)):
                    out[x] += term * row[x]
    return maps


def significant_patterns(maps: np.ndarray) -> np.ndarray:
    """Wiener-filter the maps from `project`, by how much more they scatter than those of the null terms."""
    cells = bin_map(maps, CELL).reshape(len(maps), -1)
    cells = cells[:, (cells != 0).any(0)]
    if cells.shape[1] < 25:
        return np.zeros_like(maps[:TERMS])
    power = (MAD_TO_SIGMA * np.median(abs(cells - np.median(cells, 1, keepdims=True)), 1)) ** 2 + 1e-9
    excess = power[:TERMS] / power[TERMS:].max()
    shares = np.where(excess > 1.1 + 8 / np.sqrt(cells.shape[1]), 1 - 1 / excess, 0)
    return (maps[:TERMS] * shares[:, None, None]).astype("float32")


@jit
def subtract_patterns(block: np.ndarray, terms: np.ndarray, maps: np.ndarray) -> None:
    """block -= Σ terms[k, z] × maps[k, y, x]."""
    for z in range(len(block)):
        plane = block[z].reshape(-1)
        for k in range(len(terms)):
            pattern, term = maps[k].reshape(-1), terms[k, z]
            for i in range(len(plane)):
                plane[i] -= term * pattern[i]
