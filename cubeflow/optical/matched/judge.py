"""From the seeds of a search to one peak for each line, with its reliability."""

from typing import Any

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.excess import noise_excess
from cubeflow.detection.scan import strongest
from cubeflow.optical.matched.line_bank import LineBank
from cubeflow.optical.matched.odds import COUNT_SLOPE, noise_peaks, pooled_reliability
from cubeflow.optical.matched.rating import sharpest, summit
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import LINE_SIZES, TYPICAL_PLANES

_DROP = 3.3  # noise on a stronger line's wing seldom rises further than this above its saddle
_MOST_PLATEAU = 0.25  # of the continuum
_SHARP = {0: 1, 1: 1.45, 2: 1.03}  # by a cosmic ray's side: its S/N over that of the templates
_EVEN, _LOPSIDED = (
    1.2,
    0.45,
)  # the excess from which a plane shows a pattern, and how far its signs may differ
_DISTINCT = 1.2  # noise peaks of the whole bank, over those that one typical template would have


def examine(
    bank: LineBank, block: np.ndarray, cubes: Any, gains: np.ndarray, origin: np.ndarray, peaks: np.ndarray
) -> np.ndarray:
    """Add its summit's (z, y, x) to each row of (z, y, x, signed snr, size index, reach) within a block.

    Cosmic rays are dropped, and so are the shoulders of far stronger peaks.
    """
    places, sizes, signs = (
        peaks[:, :3].round().astype(int),
        peaks[:, 4].round().astype(int),
        np.sign(peaks[:, 3]),
    )
    index, side, snr = 1 % len(bank.widths), bank.sharp_side, abs(peaks[:, 3])
    width, tops, sharp = bank.widths[index], np.empty((len(peaks), 4), int), np.empty(len(peaks))
    starts = np.clip(places - (width // 2, 0, 0), 0, np.subtract(block.shape, (width, 1, 1)))
    glare, continuum = (
        at(*(places + origin).T, size=sizes) for at in (bank.scatter.local, bank.scatter.continuum)
    )
    ground, sharp_gains, dwarfing = bank.ground, bank.sharp_gains[origin[0] :], 1.5 * snr * glare + 3
    for k, (size, sign) in enumerate(zip(sizes, signs, strict=True)):
        tops[k] = summit(
            cubes[size], gains[size, index], width, starts[k], ground, sign, _DROP * glare[k], dwarfing[k]
        )
        sharp[k] = sharpest(block, sharp_gains, places[k], sign, bank.widths[0], side)
    # At an edge, the templates see only a part of a real source.
    seen = bank.scatter.coverage[sizes, *(places + origin)[:, 1:].T] ** 2
    is_resolved = sharp < _SHARP[side] * snr * glare / seen + 0.7
    level = continuum / np.sqrt(TYPICAL_PLANES)
    for k in np.flatnonzero(level > 1).tolist():
        (z, y, x), size = places[k], sizes[k]
        spectrum = signs[k] * cubes[size][:, y, x] / bank.scatter.sigma[size, z + origin[0]]
        snr[k] -= _plateau(spectrum, z, bank.plateau, level[k]) * np.sqrt(peaks[k, 5]) / glare[k]
    kept = (tops[:, 3] == 0) & (snr > bank.threshold) & is_resolved
    return np.column_stack([peaks[:, :3] + origin, signs * snr, peaks[:, 4:], tops[:, :3] + origin])[kept]


def _plateau(spectrum: np.ndarray, z: int, reach: int, continuum: float) -> float:
    """How far the spectrum beside a peak stands above the continuum, in σ of a plane.

    Absorption lines pull a bright continuum down, and leave a plateau between them that is no line.
    A break leaves one on its bright side, and a trough on the other. What is higher is a broad line's wing.
    """
    sides = (np.sort(side) for side in (spectrum[max(z - reach, 0) : z + 1], spectrum[z : z + reach + 1]))
    low, high = sorted(side[len(side) // 2] for side in sides)
    return float(np.clip(high - 2 / np.sqrt(reach), 0, _MOST_PLATEAU * continuum + max(-low, 0)))


def peak_table(rows: np.ndarray, depths: np.ndarray, bank: LineBank, noise: OpticalNoise) -> Table:
    """Thin the rows from `examine`, and judge the positive ones against the negative."""
    fwhm, valid = bank.filters.fwhm, np.isfinite(noise.field)
    excess = noise_excess(depths, bank.widths, bank.strides, (1.3 * fwhm * LINE_SIZES) ** 2)
    # Stars raise the scatter of all planes alike, and the point source's is known without them.
    excess /= np.median(excess[0, 1 % len(bank.widths)])
    # A line's templates draw on every boxcar up to their own width.
    first = np.clip(rows[:, 0].round().astype(int) - bank.widths[:, None] // 2, 0, excess.shape[2] - 1)
    used = bank.widths[:, None] <= np.maximum(1.3 * rows[:, 5], bank.widths[0])
    wider = (excess[rows[:, 4].round().astype(int), np.arange(len(first))[:, None], first] * used).max(
        0, initial=1
    )
    # A plane holds few independent patches of a residual pattern, so those above zero may be the stronger.
    above = wider * noise.sampling.at(noise.excess, rows[:, 0]) / np.median(noise.excess)
    wider *= 1 + _LOPSIDED * np.maximum(_EVEN**-2 - above**-2, 0)
    # That scatter adds to a continuum's roughness, of which it may be the very absorption lines.
    glare = bank.scatter.glare(*rows[:, :3].round().astype(int).T, size=rows[:, 4].round().astype(int))
    rows[:, 3] /= np.sqrt((wider**2 + glare**2) / (1 + glare**2))
    rows = rows[abs(rows[:, 3]) > bank.threshold]
    rows = rows[np.lexsort((*rows[:, :3].T, -abs(rows[:, 3])))]
    rows = rows[np.sort(np.unique(rows[:, 6:], axis=0, return_index=True)[1])]
    sizes = noise.moffat(rows[:, 0])[0] * np.interp(rows[:, 4], np.arange(len(LINE_SIZES)), LINE_SIZES)
    if len(rows):
        places = rows[:, :3] * (1, *noise.stretch)
        kept = strongest(np.column_stack([places, rows[:, 5], sizes / FWHM]), rows[:, 3], bank.threshold)
        rows, sizes = rows[kept], sizes[kept]
    (z, y, x), snr, size = rows[:, :3].round().astype(int).T, rows[:, 3], rows[:, 4].round().astype(int)
    continuum = bank.scatter.continuum(z, y, x, size=size)
    used = (snr > 0) | (continuum < -0.5 * snr)  # the rest may be absorption lines
    predicted = _DISTINCT * noise_peaks(noise, bank.threshold)
    real = pooled_reliability(snr[used], bank.threshold, predicted)[snr[used] > 0]
    # Where the noise is higher, the same S/N takes more flux, which fewer lines have.
    depth = (
        bank.scatter.level[z]
        * np.nan_to_num(noise.field[y, x], nan=1)
        * bank.scatter.local(z, y, x, size=size)
    )
    typical = np.median(bank.scatter.level) * np.median(noise.field[valid])
    odds = special.logit(real) - COUNT_SLOPE * np.log(depth / typical)[snr > 0]
    columns = [each[snr > 0] for each in (*rows[:, 2::-1].T, snr, sizes)]
    faint = real[(columns[3] > 5) & (columns[3] < 5 * np.e)].sum()
    meta = {
        "peak_snr": snr[used].astype("float32"),
        "line_density": (faint + 0.5) / noise.searched_voxels,
        "predicted": predicted,
    }
    return Table(
        [*columns, special.expit(odds)], names=("x", "y", "z", "snr", "size", "reliability"), meta=meta
    )
