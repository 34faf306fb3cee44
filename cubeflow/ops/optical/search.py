"""Search an optical cube, and its negative, for emission lines."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from astropy.table import Table
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from cubeflow.kernels.filters import FWHM
from cubeflow.kernels.peaks import scan, strongest
from cubeflow.kernels.rating import PLANE_REACH, SKY_REACH, sharpest, summit, weigh_templates
from cubeflow.kernels.reliability import gaussian_peaks, reliability
from cubeflow.model.cube import as_cube
from cubeflow.model.optical import OpticalNoise
from cubeflow.ops.optical.bank import SHAPES, SIZE_SHARES, Scatter, shape_reach, shape_taps
from cubeflow.ops.optical.clean import cleaned, plane_weights
from cubeflow.ops.optical.filters import LINE_SIZES, TYPICAL_PLANES, SeeingFilters
from cubeflow.ops.peaks import noise_excess
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Reader
from cubeflow.tiles.plan import check_tile, plan_tile

_BOXCAR_KMS = np.array([160, 270, 430, 750])
_BOXCAR_LOSS = 0.3  # in S/N, against the best line shape
_DROP = 3.3  # noise on a stronger line's wing seldom rises further than this above its saddle
_MOST_PLATEAU = 0.1  # of the continuum
_COUNT_SLOPE = 1.0  # N(> flux) of faint emission lines
_DISTINCT = 1.2  # noise peaks of the whole bank, over those that one typical template would have
_BYTES_PER_VOXEL = 4 * (len(LINE_SIZES) + 1) + 2


@dataclass(frozen=True)
class _Bank:
    filters: SeeingFilters
    scatter: Scatter
    widths: np.ndarray  # of the boxcars that find the seeds
    strides: np.ndarray
    gains: np.ndarray  # (width, z)
    taps: np.ndarray  # (shape, z, tap)
    reaches: np.ndarray
    priors: np.ndarray  # (size, shape), in logs
    sharp_sigma: np.ndarray  # (z,): the noise of `sharpest`
    threshold: float

    @classmethod
    def of(cls, noise: OpticalNoise, threshold: float) -> Self:
        filters, weights = SeeingFilters.of(noise), plane_weights(noise)
        widths = np.unique(
            np.clip((_BOXCAR_KMS / np.median(abs(noise.sampling.kms))).round(), 2, len(weights) // 3)
        )
        windows = [sliding_window_view(np.pad(weights, (0, w - 1)), w) for w in widths.astype(int)]
        gains = np.array([np.maximum(noise.variance_of_sum(each, (0,)), 1e-12) ** -0.5 for each in windows])
        reaches = np.array([shape_reach(noise, width, form) for width, form, _ in SHAPES])
        taps = np.array([shape_taps(noise, width, form, reaches.max()) for width, form, _ in SHAPES])
        # The places that a typical peak covers, so that a line's sum comes to about exp(snr² / 2).
        volume = 0.13 * filters.fwhm**2
        priors = np.log(np.outer(SIZE_SHARES, [share for *_, share in SHAPES]) / volume)
        sharp = np.sqrt(noise.variance_of_sum(np.ones((2, 2)), (1, 2)) / 4 / widths[0]) / gains[0]
        strides = np.maximum(widths // 4, 1).astype(int)
        return cls(
            filters,
            Scatter.of(noise, filters),
            widths.astype(int),
            strides,
            gains,
            taps,
            reaches,
            priors,
            sharp,
            threshold,
        )

    @property
    def ground(self) -> np.ndarray:
        """How far a peak looks for higher ground."""
        return np.array([self.widths[-1], *[round(3.5 * self.filters.fwhm)] * 2])

    @property
    def halo(self) -> Triple:
        sky = SKY_REACH + int(self.ground[1]) + self.filters.reach
        return (
            PLANE_REACH + int(self.widths[-1] + max(self.reaches.max(), 2 * self.ground[0])),
            sky,
            sky,
        )


def find_lines(cube: Any, noise: OpticalNoise, *, threshold: float = 4.3, tile: Any = None) -> Table:
    """Find the emission lines of an optical cube, each on its own. This reads the cube once.

    Templates are 1 to 2 seeing discs across, and plain, skewed like Lyα, or double like [OII].

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
    threshold : float
        The least signal-to-noise ratio to list.
    tile : (z, y, x), optional

    Returns
    -------
    astropy.table.Table
        One row for each positive peak, strongest first: `x y z`, `snr`, the templates' mean `size` (FWHM
        in pixels), and `reliability`, which the negative peaks calibrate.
    """
    voxels = cleaned(as_cube(cube), noise, "weighted")
    bank, whole = _Bank.of(noise, threshold), Box.whole(noise.shape)
    if tile is None:
        tile = plan_tile(
            noise.shape, (np.add(bank.halo, voxels.source.halo) // (2, 1, 1)).tolist(), _BYTES_PER_VOXEL
        )
    cores = whole.split(check_tile(tile))
    results = voxels.map(
        "search", partial(_search, bank), [core.grow(bank.halo).clip(whole) for core in cores], cores
    )
    depths = np.zeros((len(LINE_SIZES), len(bank.widths), noise.shape[0], 2))
    for core, (_, sums) in zip(cores, results, strict=True):
        depths[:, :, core.slices[0]] += sums
    return _table(np.concatenate([rows for rows, _ in results]), depths, bank, noise)


def _search(bank: _Bank, read: Reader, box: Box, core: Box) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (z, y, x, signed snr, size index, reach, the summit's z, y, x), and `scan`'s depths."""
    block, planes, origin = read(box), box.slices[0], np.array(box.start)
    cubes = tuple(bank.filters.apply(block, np.arange(box.start[0], box.stop[0])))
    gains = (bank.gains[None, :, planes] / bank.scatter.sigma[:, None, planes]).astype("float32")
    seeds, depths, least = [], [], bank.threshold - _BOXCAR_LOSS
    for size, cube in enumerate(cubes):
        rows, sums = scan(
            cube, np.array(core) - origin, origin, bank.widths, bank.strides, gains[size], least
        )
        places = rows[:, :3].astype(int)
        places[:, 0] += bank.widths[rows[:, 3].astype(int)] // 2
        scatter = bank.scatter.local(*(places + origin).T, size=size)
        snr = rows[:, 4] / scatter
        seeds.append(np.column_stack([places, np.sign(snr), abs(snr)])[abs(snr) > least])
        depths.append(sums)
    every = np.concatenate(seeds)
    every = every[np.argsort(-every[:, 4])]
    found, first = np.unique(every[:, :4].astype(int), axis=0, return_index=True)
    z, around = found[:, 0, None, None] + origin[0], np.arange(-SKY_REACH, SKY_REACH + 1)
    y = np.clip(found[:, 1, None, None] + origin[1] + around[:, None], 0, bank.scatter.blank.shape[1] - 1)
    x = np.clip(found[:, 2, None, None] + origin[2] + around, 0, bank.scatter.blank.shape[2] - 1)
    # A place gains nothing by lying further than its seed from a bright continuum.
    local = bank.scatter.local(z, y, x)
    local = np.maximum(local, local[..., SKY_REACH, SKY_REACH, None, None]) * bank.scatter.sigma[:, z]
    local = np.moveaxis(1 / local, 0, 1).astype("float32", order="C")
    taps, rows = np.ascontiguousarray(bank.taps[:, planes]), []
    for seed, boxcar, gain in zip(found, every[first, 4], local, strict=True):
        log, *means = weigh_templates(cubes, seed, float(seed[3]), taps, bank.reaches, bank.priors, gain)
        # Evidence that lies at the rim of the places, or that the seed lacks, is a stronger neighbour's.
        own = abs(means[0]) < PLANE_REACH - 0.4 and max(map(abs, means[1:3])) < SKY_REACH - 0.3
        if own and bank.threshold < (snr := np.sqrt(2 * max(log, 0))) < 1.4 * boxcar:
            rows.append(_examine(bank, block, cubes, gains, origin, seed, snr, np.array(means)))
    return np.array([row for row in rows if row]).reshape(-1, 9), np.array(depths)


def _examine(
    bank: _Bank,
    block: np.ndarray,
    cubes: Any,
    gains: np.ndarray,
    origin: np.ndarray,
    seed: np.ndarray,
    snr: float,
    means: np.ndarray,
) -> list[float]:
    """A peak's row; or none if it is a cosmic ray, or the shoulder of a far stronger peak."""
    place, sign, size = seed[:3] + means[:3].round().astype(int), float(seed[3]), round(means[3])
    index = 1 % len(bank.widths)
    start = np.clip(
        place - (bank.widths[index] // 2, 0, 0), 0, np.subtract(block.shape, (bank.widths[index], 1, 1))
    )
    glare = float(bank.scatter.local(*place + origin, size=size))
    *top, dwarfed = summit(
        cubes[size], gains[size, index], bank.widths[index], start, bank.ground, sign, _DROP * glare
    )
    sharp = sharpest(block, place, sign, bank.widths[0]) / bank.sharp_sigma[place[0] + origin[0]]
    snr -= _plateau(bank, cubes[size], place, origin, size, sign) * np.sqrt(means[4]) / glare
    if dwarfed or snr < bank.threshold or (bank.filters.fwhm > 2.3 and sharp > 1.1 * snr * glare + 0.7):
        return []
    return [*(seed[:3] + origin) + means[:3], sign * snr, *means[3:], *top + origin]


def _plateau(
    bank: _Bank, cube: np.ndarray, place: np.ndarray, origin: np.ndarray, size: int, sign: float
) -> float:
    """How far the spectrum around a peak stands above the continuum, in σ of a plane.

    Absorption lines pull a bright continuum down, and leave a plateau between them that is no line.
    """
    (z, y, x), reach, scatter = place, 2 * int(bank.ground[0]), bank.scatter
    level = (
        sign * np.median(cube[max(z - reach, 0) : z + reach + 1, y, x]) / scatter.sigma[size, z + origin[0]]
    )
    most = _MOST_PLATEAU * scatter.continuum(*place + origin, size=size) / np.sqrt(TYPICAL_PLANES)
    return float(np.clip(level - 1 / np.sqrt(reach), 0, most))


def _table(rows: np.ndarray, depths: np.ndarray, bank: _Bank, noise: OpticalNoise) -> Table:
    fwhm, valid = bank.filters.fwhm, np.isfinite(noise.field)
    excess = noise_excess(depths, bank.widths, bank.strides, (1.3 * fwhm * LINE_SIZES) ** 2)
    # Stars raise the scatter of all planes alike, and the point source's is known without them.
    excess /= np.median(excess[0, 1 % len(bank.widths)])
    # A line's templates draw on every boxcar up to their own width.
    first = np.clip(rows[:, 0].round().astype(int) - bank.widths[:, None] // 2, 0, excess.shape[2] - 1)
    used = bank.widths[:, None] <= np.maximum(1.3 * rows[:, 5], bank.widths[0])
    rows[:, 3] /= (excess[rows[:, 4].round().astype(int), np.arange(len(first))[:, None], first] * used).max(
        0, initial=1
    )
    rows = rows[abs(rows[:, 3]) > bank.threshold]
    rows = rows[np.lexsort((*rows[:, :3].T, -abs(rows[:, 3])))]
    rows = rows[np.sort(np.unique(rows[:, 6:], axis=0, return_index=True)[1])]
    sizes = noise.moffat(rows[:, 0])[0] * np.interp(rows[:, 4], np.arange(len(LINE_SIZES)), LINE_SIZES)
    if len(rows):
        kept = strongest(np.column_stack([rows[:, :3], rows[:, 5], sizes / FWHM]), rows[:, 3], bank.threshold)
        rows, sizes = rows[kept], sizes[kept]
    (z, y, x), snr, size = rows[:, :3].round().astype(int).T, rows[:, 3], rows[:, 4].round().astype(int)
    continuum = bank.scatter.continuum(z, y, x, size=size)
    used = (snr > 0) | (continuum < -0.5 * snr)  # the rest may be absorption lines
    searched = float(noise.filled.sum() * valid.size)
    predicted = _DISTINCT * gaussian_peaks(np.array([[searched / fwhm**2 / TYPICAL_PLANES]]), bank.threshold)
    index = (np.zeros(used.sum(), int),) * 2
    real = reliability(snr[used], index, bank.threshold, predicted, np.ones((1, 1)), _COUNT_SLOPE)[
        snr[used] > 0
    ]
    # Where the noise is higher, the same S/N takes more flux, which fewer lines have.
    depth = (
        bank.scatter.level[z]
        * np.nan_to_num(noise.field[y, x], nan=1)
        * bank.scatter.local(z, y, x, size=size)
    )
    typical = np.median(bank.scatter.level) * np.median(noise.field[valid])
    odds = special.logit(real) - _COUNT_SLOPE * np.log(depth / typical)[snr > 0]
    columns = [each[snr > 0] for each in (*rows[:, 2::-1].T, snr, sizes)]
    faint = real[(columns[3] > 5) & (columns[3] < 5 * np.e)].sum()
    meta = {
        "peak_snr": snr[used].astype("float32"),
        "line_density": (faint + 0.5) / searched,
        "predicted": predicted.item(),
    }
    return Table(
        [*columns, special.expit(odds)], names=("x", "y", "z", "snr", "size", "reliability"), meta=meta
    )
