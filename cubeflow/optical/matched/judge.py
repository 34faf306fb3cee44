"""From the seeds of a search to one peak for each line, with its reliability."""

from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from scipy import special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.excess import noise_excess
from cubeflow.detection.scan import strongest
from cubeflow.optical.matched.line_bank import LineBank
from cubeflow.optical.matched.odds import noise_peaks, pooled_reliability
from cubeflow.optical.matched.rating import summit
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import LINE_SIZES, TYPICAL_PLANES
from cubeflow.optical.tuning import SEARCH


class Peaks(NamedTuple):
    """Peaks of either sign, as an array for each property."""

    place: np.ndarray  # (peak, 3): (z, y, x), between voxels
    snr: np.ndarray  # signed
    size: np.ndarray  # an index in LINE_SIZES, averaged over the templates
    reach: np.ndarray  # planes on either side of the line, likewise
    summit: np.ndarray  # (peak, 3): the highest voxel that it connects to

    def take(self, rows: np.ndarray) -> "Peaks":
        return Peaks(*(column[rows] for column in self))

    @property
    def voxel(self) -> np.ndarray:
        """The nearest (z, y, x), as indices."""
        return self.place.round().astype(int).T

    @property
    def size_index(self) -> np.ndarray:
        return self.size.round().astype(int)


def examine(
    bank: LineBank, block: np.ndarray, cubes: Any, gains: np.ndarray, origin: np.ndarray, peaks: Peaks
) -> Peaks:
    """Give the peaks of a block their summits, and move them to the cube's pixels.

    Flaws are dropped, and so are the shoulders of far stronger peaks.
    """
    places, sizes, signs, snr = peaks.voxel.T.copy(), peaks.size_index, np.sign(peaks.snr), abs(peaks.snr)
    index, voxels = 1 % len(bank.widths), (places + origin).T
    width, tops = bank.widths[index], np.empty((len(snr), 4), int)
    starts = np.clip(places - (width // 2, 0, 0), 0, np.subtract(block.shape, (width, 1, 1)))
    local = bank.scatter.local(*voxels, size=sizes)
    reach, ceiling = bank.summit_reach, 1.5 * snr * local + 3
    for k, (size, sign) in enumerate(zip(sizes, signs, strict=True)):
        tops[k] = summit(
            cubes[size], gains[size, index], width, starts[k], reach, sign, SEARCH.drop * local[k], ceiling[k]
        )
    *summits, is_shoulder = tops.T
    level, kept = bank.scatter.continuum(*voxels, size=sizes) / np.sqrt(TYPICAL_PLANES), is_shoulder == 0
    for k in np.flatnonzero(kept).tolist():
        (z, y, x), size, plane = places[k], sizes[k], voxels[0, k]
        spectrum = signs[k] * cubes[size][:, y, x] / bank.scatter.sigma[size, plane]
        if level[k] > 1:
            plateau = _plateau(spectrum, z, bank.baseline_reach, level[k])
            snr[k] -= plateau * np.sqrt(peaks.reach[k]) / local[k]
        # Fringes and telluric bands swing both ways, so a trough that noise cannot make shows their size.
        near = slice(max(z - bank.baseline_reach, 0), z + bank.baseline_reach + 1)
        sums = np.convolve(spectrum[near], np.ones(width), "valid")
        depth = -np.min(sums * bank.gains[index, origin[0] + near.start :][: len(sums)]) / local[k]
        snr[k] /= max(signs[k] * depth / SEARCH.deepest_trough, 1)
        kept[k] = snr[k] > bank.threshold
        if (
            kept[k]
            and (sharp := bank.flaws.sharpness(block, origin[0], places[k], signs[k], spectrum / local[k]))
            > 1
        ):
            # Flaws that only just failed have kin that pass. So they count against the peaks, as troughs do.
            kept[k], signs[k] = sharp < SEARCH.near_flaw, -1
    moved = peaks._replace(place=peaks.place + origin, snr=signs * snr, summit=np.transpose(summits) + origin)
    return moved.take(kept)


def _plateau(spectrum: np.ndarray, z: int, reach: int, continuum: float) -> float:
    """How far the spectrum beside a peak stands above the continuum, in σ of a plane.

    Absorption lines pull a bright continuum down, and leave a plateau between them that is no line.
    A break leaves one on its bright side, and a trough on the other. What is higher is a broad line's wing.
    """
    sides = (np.sort(side) for side in (spectrum[max(z - reach, 0) : z + 1], spectrum[z : z + reach + 1]))
    low, high = sorted(side[len(side) // 2] for side in sides)
    return float(np.clip(high - 2 / np.sqrt(reach), 0, SEARCH.plateau * continuum + max(-low, 0)))


def peak_table(peaks: Peaks, troughs: np.ndarray, bank: LineBank, noise: OpticalNoise) -> Table:
    """Keep one of the `examine`d peaks for each line, and judge the positive ones against the negative."""
    fwhm, valid = bank.filters.fwhm, np.isfinite(noise.field)
    excess = noise_excess(troughs, bank.widths, bank.strides, (1.3 * fwhm * LINE_SIZES) ** 2)
    # Stars raise the scatter of all planes alike, and the point source's is known without them.
    excess /= np.median(excess[0, 1 % len(bank.widths)])
    # A line's templates draw on every boxcar up to their own width.
    first = np.clip(peaks.voxel[0] - bank.widths[:, None] // 2, 0, excess.shape[2] - 1)
    used = bank.widths[:, None] <= np.maximum(1.3 * peaks.reach, bank.widths[0])
    wider = (excess[peaks.size_index, np.arange(len(first))[:, None], first] * used).max(0, initial=1)
    # A plane holds few independent patches of a residual pattern, so those above zero may be the stronger.
    above = wider * noise.sampling.at(noise.excess, peaks.place.T[0]) / np.median(noise.excess)
    wider *= 1 + SEARCH.lopsided * np.maximum(SEARCH.even**-2 - above**-2, 0)
    # That scatter adds to a continuum's roughness, of which it may be the very absorption lines.
    rough = bank.scatter.from_continuum(*peaks.voxel, size=peaks.size_index)
    peaks = peaks._replace(snr=peaks.snr / np.sqrt((wider**2 + rough**2) / (1 + rough**2)))
    peaks = peaks.take(abs(peaks.snr) > bank.threshold)
    peaks = peaks.take(np.lexsort((*peaks.place.T, -abs(peaks.snr))))
    peaks = peaks.take(np.sort(np.unique(peaks.summit, axis=0, return_index=True)[1]))
    sizes = noise.moffat(peaks.place.T[0])[0] * np.interp(peaks.size, np.arange(len(LINE_SIZES)), LINE_SIZES)
    if len(sizes):
        shapes = np.column_stack([peaks.place * (1, *noise.stretch), peaks.reach, sizes / FWHM])
        kept = strongest(shapes, peaks.snr, bank.threshold)
        peaks, sizes = peaks.take(kept), sizes[kept]
    (z, y, x), snr, size = peaks.voxel, peaks.snr, peaks.size_index
    continuum = bank.scatter.continuum(z, y, x, size=size)
    predicted = SEARCH.distinct * noise_peaks(noise, bank.threshold)
    # A trough on a continuum may be an absorption line, so it says nothing of the peaks in blank sky.
    # But it shows what the continuum's features can make of a peak that lies on them.
    is_lit, real = continuum > SEARCH.lit * abs(snr), np.zeros(len(snr))
    used = (snr > 0) | ~is_lit
    real[used] = pooled_reliability(snr[used], bank.threshold, predicted)
    real = np.where(is_lit, np.minimum(real, pooled_reliability(snr, bank.threshold, predicted)), real)[
        snr > 0
    ]
    # Where the noise is higher, the same S/N takes more flux, which fewer lines have.
    sigma = bank.scatter.level[z] * np.nan_to_num(noise.field[y, x], nan=1)
    sigma = sigma * bank.scatter.local(z, y, x, size=size)
    typical = 1 / np.mean(1 / bank.scatter.level[noise.filled > 0]) / np.mean(1 / noise.field[valid])
    odds = special.logit(real) - SEARCH.count_slope * np.log(sigma / typical)[snr > 0]
    # Noise lifts more faint lines to a given S/N than it lowers bright ones: Eddington's bias.
    odds += np.log1p((SEARCH.count_slope + 1) * (SEARCH.count_slope + 2) / 2 / snr[snr > 0] ** 2)
    columns = [each[snr > 0] for each in (*peaks.place.T[::-1], snr, sizes)]
    faint = real[((snr > 5) & (snr < 5 * np.e))[snr > 0]].sum()
    meta = {
        "peak_snr": snr[used].astype("float32"),
        "line_density": (faint + 0.5) / noise.searched_voxels,
        "predicted": predicted,
    }
    return Table(
        [*columns, special.expit(odds)], names=("x", "y", "z", "snr", "size", "reliability"), meta=meta
    )
