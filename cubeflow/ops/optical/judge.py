"""From the seeds of a search to one peak for each line, with its reliability."""

from typing import Any

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.kernels.filters import FWHM
from cubeflow.kernels.peaks import strongest
from cubeflow.kernels.rating import sharpest, summit
from cubeflow.kernels.reliability import gaussian_peaks, reliability
from cubeflow.model.optical import OpticalNoise
from cubeflow.ops.optical.bank import LineBank
from cubeflow.ops.optical.filters import LINE_SIZES, TYPICAL_PLANES
from cubeflow.ops.peaks import noise_excess

_DROP = 3.3  # noise on a stronger line's wing seldom rises further than this above its saddle
_MOST_PLATEAU = 0.25  # of the continuum
_SHARP = {1: 1.7, 2: 1.1}  # by a cosmic ray's side: its S/N over that of the templates
_COUNT_SLOPE = 1.0  # N(> flux) of faint emission lines
_DISTINCT = 1.2  # noise peaks of the whole bank, over those that one typical template would have


def examine(
    bank: LineBank,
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
    limits = _DROP * glare, 1.5 * snr * glare + 3
    *top, dwarfed = summit(
        cubes[size], gains[size, index], bank.widths[index], start, bank.ground, sign, *limits
    )
    sharp = sharpest(block, bank.sharp_gains[origin[0] :], place, sign, bank.widths[0], bank.sharp_side or 1)
    snr -= _plateau(bank, cubes[size], place, origin, size, sign) * np.sqrt(means[4]) / glare
    if (
        dwarfed
        or snr < bank.threshold
        or (bank.sharp_side and sharp > _SHARP[bank.sharp_side] * snr * glare + 0.7)
    ):
        return []
    return [*(seed[:3] + origin) + means[:3], sign * snr, *means[3:], *top + origin]


def _plateau(
    bank: LineBank, cube: np.ndarray, place: np.ndarray, origin: np.ndarray, size: int, sign: float
) -> float:
    """How far the spectrum around a peak stands above the continuum, in σ of a plane.

    Absorption lines pull a bright continuum down, and leave a plateau between them that is no line.
    A break leaves one on its bright side.
    """
    (z, y, x), reach, scatter = place, 2 * int(bank.ground[0]), bank.scatter
    if (continuum := scatter.continuum(*place + origin, size=size) / np.sqrt(TYPICAL_PLANES)) < 1:
        return 0.0
    first = max(z - reach, 0)
    around = sign * cube[first : z + reach + 1, y, x] / scatter.sigma[size, z + origin[0]]
    sides = (np.median(side) for side in (around[: z - first + 1], around[z - first :]))
    return float(np.clip(max(sides) - 2 / np.sqrt(reach), 0, _MOST_PLATEAU * continuum))


def peak_table(rows: np.ndarray, depths: np.ndarray, bank: LineBank, noise: OpticalNoise) -> Table:
    """Thin the rows from `examine`, and judge the positive ones against the negative."""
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
