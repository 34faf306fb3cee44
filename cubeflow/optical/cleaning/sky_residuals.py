"""What sky subtraction leaves behind: an offset in each plane, and patterns that follow the sky lines."""

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import eigsh

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.jit import jit, jit_reordered
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.numerics.smoothing import steady
from cubeflow.optical.noise.model import Sky
from cubeflow.optical.tuning import NOISE

TERMS = 4  # patterns in a patch, at most
CELL = 4  # pixels; about one seeing disc
_TREND = 61  # planes; the continuum changes more slowly
_FEWEST_CELLS = 25  # a point source fills a smaller field
_GROUPS = 3  # of sky lines; an emission line sways the estimate from one of them only


def sky_strength(sigma: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The variance that sky lines add to each plane, as a share of the variance between them.

    A line that fills the field adds variance too, but its flux is there in the plane's median `level`,
    whereas the sky's was subtracted. A strength is carried two planes out, since an error in wavelength
    shows on a line's flanks.
    """
    floor, base = (ndimage.percentile_filter(v, 25, min(151, len(v)), mode="mirror") for v in (sigma, level))
    strength = np.maximum((sigma / floor) ** 2 - 1, 0)
    source = ndimage.maximum_filter1d(level - base > floor * (1.5 + NOISE.most_residual * strength), 7)
    return ndimage.maximum_filter1d(strength * ~source, 5)


@jit
def cell_sums(block: np.ndarray, inverse: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Σ w r and Σ w by (plane, row of cells, column), with r and w in units of the plane's `sigma`."""
    nz, ny, nx = block.shape
    sums = np.empty((2, nz, -(-ny // CELL), -(-nx // CELL)), np.float32)
    total, weight = np.empty(nx + CELL, np.float32), np.empty(nx + CELL, np.float32)
    for z in range(nz):
        unit = np.float32(sigma[z])
        for j in range(sums.shape[2]):
            for x in range(len(total)):
                total[x] = weight[x] = 0
            for y in range(j * CELL, min(j * CELL + CELL, ny)):
                row, errors = block[z, y], inverse[z, y]
                for x in range(nx):
                    total[x] += row[x] * errors[x] * (errors[x] * unit)
                    weight[x] += (errors[x] * unit) * (errors[x] * unit)
            for i in range(sums.shape[3]):
                first = second = np.float32(0)
                for x in range(CELL):
                    first += total[i * CELL + x]
                    second += weight[i * CELL + x]
                sums[0, z, j, i], sums[1, z, j, i] = first, second
    return sums


@jit_reordered
def _clipped_means(total: np.ndarray, weight: np.ndarray, means: np.ndarray, clip: np.ndarray) -> np.ndarray:
    """Move each plane's mean to that of the cells within `clip` errors of it, a few times over."""
    for turn in range(4 * len(total)):
        z = turn // 4
        sums, weights, mean, limit = total[z], weight[z], np.float32(means[z]), np.float32(clip[z] ** 2)
        kept = held = np.float32(0)
        for i in range(len(sums)):
            is_near = (sums[i] - mean * weights[i]) ** 2 < limit * weights[i]
            kept += sums[i] if is_near else np.float32(0)
            held += weights[i] if is_near else np.float32(0)
        means[z] = kept / held if held > 0 else mean
    return means


def without_starlight(total: np.ndarray, weight: np.ndarray, light: np.ndarray) -> np.ndarray:
    """`cell_sums` less what follows the cells' continuum, `light`, in each plane.

    The wings of a very bright star fill a patch, and its absorption lines would pass for the sky's offsets.
    """
    live = weight.any(0)
    if not live.any() or not light[live].max() > NOISE.starlit * abs(np.median(light[live])):
        return total
    light = (light / light[live].max()).astype("float32")
    count, first, second = (weight @ light**k for k in range(3))
    slope = (count * (total @ light) - first * total.sum(1)) / (count * second - first**2 + np.float32(1e-30))
    return total - slope[:, None] * light * weight


def plane_offsets(total: np.ndarray, weight: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The offset of each plane in its σ, from `cell_sums`.

    Away from the sky lines it is the mode of the cells that is nearest to zero, so that a nebula, or a star's
    absorption line, may fill most of the field. A large positive one there is a source's, and is left.
    """
    offsets, live = np.zeros(len(total)), (weight > 0).sum(1) >= 9
    if live.sum() < 3:
        return offsets
    total, weight, strength = total[live], weight[live], strength[live]
    with np.errstate(divide="ignore", invalid="ignore"):
        ordered, count = np.sort(total / weight, axis=1), (weight > 0).sum(1, keepdims=True)
        low, middle, high = (
            np.take_along_axis(ordered, (count * q).astype(int), 1) for q in (0.16, 0.5, 0.84)
        )
        typical = np.sqrt(count / weight.sum(1, keepdims=True))
        spread = (middle - low) / typical
        usual = max(float(np.median(spread)), 0.5)
        spread = np.clip(spread, usual, usual * (1 + 3 * strength[:, None]))
        level = np.median([low + spread * typical, 0 * low, high - spread * typical], axis=0)
        level = np.where(strength[:, None] > NOISE.sky_line, middle, level)
    level = _clipped_means(total, weight, level[:, 0].astype(float), 2.5 * spread[:, 0].astype(float))
    error = 1.1 * usual / np.sqrt(weight.sum(1))
    # Sky subtraction errs both ways, so the negative offsets show how large a positive one may be.
    # A source's absorption lines may fill a small field, so there only the usual offset counts.
    deepest = np.percentile(level, 1) * (count[:, 0] >= _FEWEST_CELLS)
    limit = np.maximum(-3 * min(np.percentile(level, 16), 0), -deepest)
    limit += NOISE.most_residual * np.maximum(strength - NOISE.strength_noise, 0)
    score = np.minimum(level, np.maximum(2 * limit - level, 0)) / error
    # In a small field the estimate is noisy and holds the sources, so only its significant part is kept.
    for group in (strength > NOISE.sky_line, strength <= NOISE.sky_line):
        if group.any():
            score[group] = steady(score[group], np.ones(group.sum()), len(score))[0]
    offsets[live] = score * error
    return offsets


def sky_spectra(scores: np.ndarray, strength: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of the sky lines, from the S/N of each (plane, cell).

    Gives their spectra, (term, z), and for each group of sky lines the weights that estimate their
    amplitudes, (group, term, z). A component must stand above the noise, span several lines, and be
    absent between them, as a nebula is not. There a spectrum keeps what weak sky lines add, and the broad
    negative residual that is left where the continuum has taken up a part of the pattern.
    """
    spectra, weights = np.zeros((TERMS, len(scores))), np.zeros((_GROUPS, TERMS, len(scores)))
    live, rest = np.asarray(scores.any(1)), np.zeros_like(spectra)
    on = (strength > NOISE.sky_line) & live
    lines, count = ndimage.label(on)
    if count < _GROUPS or scores.shape[1] < _FEWEST_CELLS or not scores[~on].any():
        return spectra, weights
    scatter = MAD_TO_SIGMA * np.median(abs(scores[:, ::3]), axis=1, keepdims=True)
    scores = np.clip(scores, -5 * scatter, 5 * scatter) / (np.median(scatter[~on]) + 1e-9)
    products, most = (scores[on] @ scores[on].T).astype(float) / scores.shape[1], min(2 * TERMS, on.sum() - 1)
    powers, vectors = eigsh(products, most, v0=np.ones(on.sum()), tol=1e-8)
    edge, found = 1.45 * (1 + np.sqrt(on.sum() / scores.shape[1])) ** 2, 0  # Marchenko and Pastur's, widened
    for power, vector in zip(powers[::-1], vectors.T[::-1], strict=True):
        if power < edge or found == TERMS:
            break
        between = scores[~on] @ (vector @ scores[on]) / scores.shape[1]
        elsewhere = (between**2).sum() / power - (~on).sum() / scores.shape[1]
        spread = np.bincount(lines[on], vector**2).max() < 0.6
        if spread and elsewhere < 0.5 * power:
            spectra[found, on] = vector * np.sqrt(1 - 1 / power)
            errors = np.full(len(between), np.sqrt(power / scores.shape[1]))
            weak, trend = steady(np.where(live[~on], between, np.nan), errors, _TREND)
            rest[found, ~on] = np.where(strength[~on] > NOISE.weak_line, weak, trend) / np.sqrt(
                power * (power - 1)
            )
            found += 1
    groups, loads = np.zeros(count + 1, int), np.zeros(_GROUPS)
    shares = np.bincount(lines, (spectra**2).sum(0))
    for line in np.argsort(-shares, kind="stable"):
        groups[line] = loads.argmin()
        loads[groups[line]] += shares[line]
    for group in range(_GROUPS):
        own = spectra * (groups[lines] == group)
        weights[group] = np.linalg.solve(own @ own.T + 0.01 * np.eye(TERMS), own)
    return spectra + rest, weights


@jit
def project(values: np.ndarray, inverse: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weights[k, z] × the S/N of each voxel, as a map for each k. Planes and maps are `flat`."""
    maps = np.zeros((len(weights), values.shape[1]), np.float32)
    for z in range(len(values)):
        for k in range(len(weights)):
            weight, offset = np.float32(weights[k, z]), np.float32(offsets[z])
            for i in range(values.shape[1] if weight else 0):
                maps[k, i] += weight * (values[z, i] - offset) * inverse[z, i]
    return maps


@jit
def subtract_sky(
    block: np.ndarray,
    corner: tuple[int, int, int],
    offsets: np.ndarray,
    spectra: np.ndarray,
    maps: np.ndarray,
) -> None:
    """From a part of the block, subtract offsets[z] + Σ spectra[k, z] × maps[k, y, x]."""
    for z in range(len(offsets)):
        for y in range(maps.shape[1]):
            row, offset = block[corner[0] + z, corner[1] + y, corner[2] :], offsets[z]
            for x in range(maps.shape[2]):
                row[x] -= offset
            for k in range(len(maps)):
                term = spectra[k, z]
                for x in range(maps.shape[2] if term else 0):
                    row[x] -= term * maps[k, y, x]


def without_sky(sky: Sky | None, block: np.ndarray, origin: Triple) -> np.ndarray:
    """The same block, from which the residuals of each patch have been subtracted."""
    if sky is None:
        return block
    box = Box.of(origin, np.add(origin, block.shape))
    for (segment, row, column), patch in box.cells(sky.patch):
        (z, y, x), corner = patch.clip(box).slices, tuple(cut.start for cut in patch.clip(box).within(box))
        parts = sky.offsets[z, row, column], sky.spectra[:, z, row, column], sky.maps[segment, :, y, x]
        subtract_sky(block, corner, *map(np.ascontiguousarray, parts))
    return block
