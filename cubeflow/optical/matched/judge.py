"""From the seeds of a search to one peak for each line, with its reliability."""

from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.detection.excess import noise_excess
from cubeflow.detection.scan import strongest
from cubeflow.optical.matched.line_bank import LineBank
from cubeflow.optical.matched.odds import noise_peaks, pooled_reliability
from cubeflow.optical.matched.rating import find_summits
from cubeflow.optical.matched.sharpness import middle_of, spectra_around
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
    places, sizes, signs, snr = peaks.voxel.T, peaks.size_index, np.sign(peaks.snr), abs(peaks.snr)
    index, voxels = 1 % len(bank.widths), (places + origin).T
    width, local = bank.widths[index], bank.scatter.local(*voxels, size=sizes)
    starts = np.clip(places - (width // 2, 0, 0), 0, np.subtract(block.shape, (width, 1, 1)))
    starts = np.column_stack([starts, sizes, signs]).astype(int, order="C")
    limits = np.column_stack([SEARCH.drop * local, 1.5 * snr * local + 3])
    tops = find_summits(cubes, gains[:, index].copy(), width, starts, bank.summit_reach, limits)
    spectra = np.empty((len(snr), 2 * max(bank.baseline_reach, bank.flaws.depth) + 1))
    for size, cube in enumerate(cubes):
        spectra[sizes == size] = spectra_around(cube, places[sizes == size], spectra.shape[1] // 2)
    spectra *= (signs / bank.scatter.sigma[sizes, voxels[0]])[:, None]
    near = middle_of(spectra, bank.baseline_reach)
    level = bank.scatter.continuum(*voxels, size=sizes) / np.sqrt(TYPICAL_PLANES)
    snr -= (level > 1) * _plateau(near, level) * np.sqrt(peaks.reach) / local
    # Fringes and telluric bands swing both ways, so a trough that noise cannot make shows their size.
    sums = sliding_window_view(near, width, 1).sum(2)
    sums *= bank.gains[index].take(
        voxels[0, :, None] - bank.baseline_reach + np.arange(sums.shape[1]), mode="clip"
    )
    snr /= np.maximum(-signs * np.fmin.reduce(sums, 1) / local / SEARCH.deepest_trough, 1)
    kept, sharp = (tops[:, 3] == 0) & (snr > bank.threshold), np.zeros(len(snr))
    sharp[kept] = bank.flaws.sharpness(
        block, origin[0], places[kept], signs[kept], (spectra / local[:, None])[kept]
    )
    # Flaws that only just failed have kin that pass. So they count against the peaks, as troughs do.
    snr *= np.where(sharp > 1, -1, signs)
    moved = peaks._replace(place=peaks.place + origin, snr=snr, summit=tops[:, :3] + origin)
    return moved.take(kept & ~(sharp >= SEARCH.near_flaw))


def _plateau(spectra: np.ndarray, continuum: np.ndarray) -> np.ndarray:
    """How far each of `spectra_around` stands above the continuum beside its peak, in σ of a plane.

    Absorption lines pull a bright continuum down, and leave a plateau between them that is no line.
    A break leaves one on its bright side, and a trough on the other. What is higher is a broad line's wing.
    """
    reach = spectra.shape[1] // 2
    sides = np.sort([spectra[:, : reach + 1], spectra[:, reach:]])
    low, high = np.sort(
        np.take_along_axis(sides, np.isfinite(sides).sum(2, keepdims=True) // 2, 2)[..., 0], 0
    )
    return np.clip(high - 2 / np.sqrt(reach), 0, SEARCH.plateau * continuum + np.maximum(-low, 0))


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
