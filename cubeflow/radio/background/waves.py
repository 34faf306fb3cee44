"""Stripes, fringes and baselines that cover a patch of sky, as excess power in its cosine transform.

The planes are first combined into one image for each spectral mode. In an image's transform a fringe is a
cell and the stripes of a scan are a ray, whereas sources and clouds raise whole rings. If anything stands
above its ring, the image's excess power is scaled down to the noise's, as by a Wiener filter.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, sparse, special

from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.radio.background.source_mask import negative_sigma, source_mask
from cubeflow.radio.background.tuning import ALARM, FOLLOW_UP, SOURCE_SNR

_REACH = 1.5  # cycles a beam; no telescope passes finer detail
_INNERMOST = 4  # cells; a large galaxy or cloud fills these, so they raise no alarm
_RAY_WIDTH = 1.5  # cells
_ROUNDS = 4
_MEDIAN_ERROR = 2.33  # of the logarithm of a variance that comes from the median of n values, times √n


@dataclass(frozen=True, eq=False)
class _Sectors:
    """The cells of a transform, in rings that are cut into thin sectors."""

    of_cell: np.ndarray  # (row, column)
    tested: np.ndarray  # (row, column)
    means: sparse.csr_array  # (sector, cell)
    sizes: np.ndarray  # in cells
    rings: list[np.ndarray]  # of sectors


@lru_cache(maxsize=64)
def _limits(sectors: _Sectors, filled: float, chance: float) -> np.ndarray:
    """The mean power that noise exceeds with this chance, in each sector."""
    return special.chdtri(sectors.sizes * filled, chance) / (sectors.sizes * filled)


@lru_cache(maxsize=8)
def _sectors(sky: tuple[int, ...], beam: float) -> _Sectors:
    side = np.sqrt(np.prod(sky))
    y, x = np.ix_(*(np.arange(min(int(2 * _REACH * n / beam) + 2, n)) * side / n for n in sky))
    radius = np.hypot(y, x)
    # Ring n reaches from 4n² to 4(n + 1)² cells, and the corners belong to the last whole one.
    ring = np.clip(np.sqrt(radius / _INNERMOST), 1, max(np.sqrt(min(y.max(), x.max()) / _INNERMOST) - 0.3, 1))
    ring = ring.astype(int)
    ray = np.round(np.arctan2(y, x) * _INNERMOST * (ring + 0.5) ** 2 / _RAY_WIDTH).astype(int)
    keys, of_cell = np.unique(ring * 2**16 + ray, return_inverse=True)
    tested = radius >= _INNERMOST
    sector, cell = of_cell.ravel()[tested.ravel()], np.flatnonzero(tested)
    sizes = np.maximum(np.bincount(sector, minlength=len(keys)), 1)
    means = sparse.csr_array((1 / sizes[sector], (sector, cell)), (len(keys), radius.size), "float32")
    rings = [np.flatnonzero(keys >> 16 == each) for each in np.unique(ring)]
    return _Sectors(of_cell.reshape(radius.shape), tested, means, sizes, rings)


def _transform(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return fft.dct(fft.dct(images, norm="ortho")[..., : shape[1]], axis=1, norm="ortho")[:, : shape[0]]


def _images(transforms: np.ndarray, sky: tuple[int, ...]) -> np.ndarray:
    return fft.idct(fft.idct(transforms, n=sky[0], axis=1, norm="ortho"), n=sky[1], norm="ortho")


def combine(modes: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """One image for each row of `modes`."""
    flat = modes.astype("float32") @ planes.reshape(len(planes), -1)
    return flat.reshape(len(modes), *planes.shape[1:])


def _noise_power(squares: np.ndarray) -> np.ndarray:
    """Of each cell, from the rougher half of the modes, which backgrounds seldom reach."""
    rough = squares[len(squares) // 2 :]
    own, error = first_axis_median(rough), _MEDIAN_ERROR / np.sqrt(len(rough))
    smooth = ndimage.uniform_filter(own, int(error / 0.08) | 1)  # over enough cells to be good to 8%
    # An array's coverage varies from cell to cell, but one cell's power counts only beyond its error.
    return np.maximum(np.maximum(smooth, own / np.exp(2 * error)), 1e-3 * np.mean(own) + 1e-30).astype(
        "float32"
    )


def _gains(power: np.ndarray, sectors: _Sectors, filled: float, floors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which images hold a background, and its share in each of their cells.

    `power` is relative to the noise's, and `filled` the share of the patch that has data. An image with a
    floor holds a background in all cells, as far as they exceed that.
    """
    means = (sectors.means @ power.reshape(len(power), -1).T).T
    noise = first_axis_median(means.T)[:, None] + np.float32(1e-30)
    alarm, follow_up = (_limits(sectors, filled, chance) for chance in (ALARM, FOLLOW_UP))
    rings = np.empty_like(means)
    for ring in sectors.rings:
        rings[:, ring] = np.maximum(first_axis_median(means[:, ring].T)[:, None], noise)
    found, limit = (means > rings * alarm).any(1) | (floors > 0), special.chdtri(1, ALARM)
    high = np.flatnonzero(power > noise[..., None] * np.float32(limit))
    image, row, column = np.unravel_index(high, power.shape)
    is_single = power[image, row, column] > limit * rings[image, sectors.of_cell[row, column]]
    found[image[is_single & sectors.tested[row, column]]] = True
    found = np.flatnonzero(found)
    # A pattern's ends leak into the cells around it, so from here on the measure is the noise alone.
    power, means, noise = power[found], means[found], np.where(floors > 0, floors, noise[:, 0])[found, None]
    is_excess = (means > noise * follow_up) | (floors[found, None] > 0)
    total = np.where(is_excess, np.maximum(means, noise), noise).take(sectors.of_cell, 1)
    total = np.maximum(total, power * (power > noise[..., None] * special.chdtri(1, FOLLOW_UP)))
    return found, (1 - noise[..., None] / total).astype("float32")


class FittedWaves(NamedTuple):
    """What `fit_waves` gives."""

    modes: np.ndarray  # the indices of those that hold a background
    transforms: np.ndarray  # of its image in each
    planes: np.ndarray  # the background itself
    freedom: float  # the number of parameters that it takes from the spectrum of a point source


def _excesses(images: np.ndarray, beam: float) -> np.ndarray:
    """For the modes in which most pixels vary more than noise does, the ratio of variances; else 0."""
    step = max(round(beam), 1 + min(images.shape[1:]) // 48)
    sample = images[:, ::step, ::step].reshape(len(images), -1)
    sample = sample[:, sample.any(0)]
    if not sample.size:
        return np.zeros(len(images))
    variances = first_axis_median(abs(sample.T - first_axis_median(sample.T))) ** 2
    # Smoothing in the correlator moves power to the smoother half of the modes, so that is the measure.
    ratios = variances / (np.median(variances[: len(variances) // 2]) + 1e-30)
    error = _MEDIAN_ERROR / np.sqrt(sample.shape[1])
    return ratios * (ratios > 1.5 * np.exp(-special.ndtri(FOLLOW_UP) * error))


def coarse_step(beam: float) -> int:
    """The pixels to a side of the cells on which baselines are first sought."""
    return max(round(beam / 1.6), 1)


def has_waves(cells: np.ndarray, modes: np.ndarray, beam: float, by_pixel: bool) -> bool:
    """A first look, at planes of coarse cells whose sources are only clipped. `beam` is in cells."""
    if min(cells.shape[1:]) < 2 * _INNERMOST:
        return False
    limit = np.float32(SOURCE_SNR * np.median(negative_sigma(cells[:: 1 + len(cells) // 4])))
    images, filled = combine(modes, np.clip(cells, -limit, limit)), cells.any(0).mean()
    if by_pixel and _excesses(images, beam).any():
        return True
    sectors = _sectors(images.shape[1:], beam)
    squares = _transform(images, sectors.of_cell.shape) ** 2
    squares /= _noise_power(squares)
    return bool(len(_gains(squares, sectors, filled, np.zeros(len(images)))[0]))


def fit_waves(
    planes: np.ndarray, good: np.ndarray, modes: np.ndarray, beam: float, by_pixel: bool, binning: int = 1
) -> FittedWaves | None:
    """Fit planes of even noise, with zeros where they are not `good`, and leave their sources out.

    Sources are sought in sums of `binning` planes. With `by_pixel`, each pixel may have its own baseline.
    """
    sky, filled = planes.shape[1:], float(good.any(0).mean())
    sectors, starts = _sectors(sky, beam), np.arange(0, len(planes), binning)

    def sources(values: np.ndarray, is_raw: bool) -> np.ndarray:
        if binning == 1:
            return source_mask(values, beam, is_raw)
        sums = np.array([values[start : start + binning].sum(0) for start in starts])
        return source_mask(sums, beam, is_raw).repeat(binning, 0)[: len(planes)]

    plain = good & ~sources(planes, True)
    free, model = plain, np.zeros_like(planes)
    # Masked voxels take the last model's values, which converges on the fit to the others alone.
    for is_last in (False, True):
        np.copyto(model, planes, where=free)
        images = combine(modes, model)
        transforms = _transform(images, sectors.of_cell.shape)
        noise = _noise_power(power := transforms**2)
        power /= noise
        floors = np.zeros(len(modes))
        if by_pixel and (ratios := _excesses(images, beam)).any():
            floors = (
                (ratios > 0) * np.median(np.median(power[: len(modes) // 2], (1, 2))) / special.chdtri(1, 0.5)
            )
        found, gains = _gains(power, sectors, filled, floors)
        if not len(found):
            return None
        transforms = transforms[found]
        del images, power
        for step in range(_ROUNDS):
            if step:
                np.copyto(model, planes, where=free)
                transforms = _transform(combine(modes[found], model), sectors.of_cell.shape)
            transforms *= gains
            model = combine(modes[found].T, _images(transforms, sky))
        if not is_last:
            free = plain & ~sources((planes - model) * good, False)
    return FittedWaves(found, transforms, model, float((gains * noise).sum() / noise.sum()))
