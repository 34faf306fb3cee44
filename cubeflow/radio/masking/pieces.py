"""Cut masks into pieces, one for each significant peak, and keep of each what adds up when they join."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import FWHM, correlate, gaussian_taps
from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.union_find import root_of
from cubeflow.detection.sky_filters import smoothed_sigma
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import beam_pixels

_FAINTEST = 1e-3  # σ; the weight of a cell that noise made negative, so that every piece has a centre


class Borders(NamedTuple):
    """One entry for each pair of pieces, with `first` < `second`."""

    first: np.ndarray
    second: np.ndarray
    saddle: np.ndarray  # the highest level at which the two meet; 0 if they do not touch
    contact: np.ndarray  # the emission summed over the faces that they share

    def relabelled(self, labels: np.ndarray) -> "Borders":
        """The borders that remain when each piece takes its label."""
        low, high = np.sort([labels[self.first], labels[self.second]], axis=0)
        apart = low != high
        pairs, entry = np.unique((low * len(labels) + high)[apart], return_inverse=True)
        saddle = np.zeros(len(pairs))
        np.maximum.at(saddle, entry, self.saddle[apart])
        return Borders(
            *np.divmod(pairs, len(labels)), saddle, np.bincount(entry, self.contact[apart], len(pairs))
        )


@dataclass(frozen=True)
class Pieces:
    """The pieces of the masks in one cutout. Places are (velocity in km/s, and two sky axes in beams)."""

    smooth: np.ndarray  # the smoothed cutout, in σ
    smoothing_kms: float
    to_place: np.ndarray  # (3, 3), from a cell's index
    moments: np.ndarray  # (piece, 16, 16): Σ smooth × q qᵀ with q = p ⊗ p, for p = (1, place)
    peak: np.ndarray
    cells: np.ndarray
    borders: Borders

    def __len__(self) -> int:
        return len(self.peak)

    @property
    def flux(self) -> np.ndarray:
        """In σ × cells."""
        return self.moments[:, 0, 0]

    @property
    def centres(self) -> np.ndarray:
        """The mean place of each piece."""
        return self.moments[:, 0, 1:4] / self.flux[:, None]

    def joined(self, labels: np.ndarray) -> Self:
        """With the pieces that share a label made one. Every label from 0 up must occur."""
        order = np.argsort(labels, kind="stable")
        starts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
        return replace(
            self,
            moments=np.add.reduceat(self.moments[order], starts),
            peak=np.maximum.reduceat(self.peak[order], starts),
            cells=np.add.reduceat(self.cells[order], starts),
            borders=self.borders.relabelled(labels),
        )


def cut_into_pieces(
    cells: np.ndarray, mask: np.ndarray, grid: Grid, box: Box, cell_kms: float
) -> tuple[Pieces, np.ndarray]:
    """The pieces of a cutout at `box`, and the piece of each cell, which is -1 outside the mask."""
    # A wider line is smoothed more. It spans two stretches of planes at most, which are then its horns.
    stretches = np.sort(np.bincount(ndimage.label(mask.any((1, 2)))[0])[1:])
    planes = max(stretches[-2:].sum() * TUNING.line_smoothing, 1)
    taps = gaussian_taps(TUNING.sky_smoothing * beam_pixels(grid.beam) / FWHM)
    # A Gaussian averages noise as a boxcar of 2 √π σ does.
    smooth = ndimage.gaussian_filter1d(
        correlate(cells, taps, taps), planes / np.sqrt(4 * np.pi), axis=0, mode="constant"
    )
    gains = grid.gains(width := round(planes), centred=True)[box.slices[0]] * np.sqrt(width * planes)
    smooth *= (gains / smoothed_sigma(grid.covariance, taps)).astype("float32")[:, None, None]

    inside = np.flatnonzero(mask)
    falling = inside[np.argsort(-smooth.flat[inside], kind="stable")]
    summits, piece = np.unique(_watershed(smooth, falling, TUNING.prominence), return_inverse=True)
    labels = np.full(mask.shape, -1, "int32")
    labels.flat[falling] = piece

    to_place = np.diag([cell_kms, 0.0, 0.0])
    to_place[1:, 1:] = np.linalg.inv(np.linalg.cholesky(grid.beam)) / FWHM
    places = np.column_stack(np.unravel_index(falling, mask.shape)) @ to_place.T
    weights = np.maximum(smooth.flat[falling].astype(float), _FAINTEST)
    moments = _moments(places, weights, piece, len(summits))
    borders = _faces(labels, smooth).relabelled(np.arange(len(summits)))
    sizes = np.bincount(piece)
    return Pieces(smooth, planes * cell_kms, to_place, moments, weights[summits], sizes, borders), labels


@jit
def _watershed(smooth: np.ndarray, falling: np.ndarray, prominence: float) -> np.ndarray:
    """The summit of each cell, as an index into `falling`, which lists the cells from the highest.

    A cell follows its highest neighbour. A summit that stands less than `prominence` above the saddle
    to a higher one is given to that.
    """
    nz, ny, nx = smooth.shape
    values, rank = smooth.reshape(-1), np.full(smooth.shape, -1, np.int32)
    parents, around = np.arange(len(falling)), np.empty(27, np.int64)
    for at in range(len(falling)):
        z, y, x = falling[at] // (ny * nx), falling[at] // nx % ny, falling[at] % nx
        count = 0
        for k in range(max(z - 1, 0), min(z + 2, nz)):
            for j in range(max(y - 1, 0), min(y + 2, ny)):
                for i in range(max(x - 1, 0), min(x + 2, nx)):
                    if rank[k, j, i] >= 0:
                        around[count], count = rank[k, j, i], count + 1
                        parents[at] = min(parents[at], rank[k, j, i])
        rank[z, y, x] = at
        for n in range(count):
            own, other = root_of(parents, at), root_of(parents, around[n])
            if values[falling[max(own, other)]] - values[falling[at]] < prominence:
                parents[max(own, other)] = min(own, other)
    for at in range(len(falling)):
        parents[at] = root_of(parents, at)
    return parents


@jit
def _moments(places: np.ndarray, weights: np.ndarray, piece: np.ndarray, count: int) -> np.ndarray:
    moments, p, q = np.zeros((count, 16, 16)), np.ones(4), np.empty(16)
    for at in range(len(places)):
        for axis in range(3):
            p[axis + 1] = places[at, axis]
        for i in range(16):
            q[i] = p[i // 4] * p[i % 4]
        for i in range(16):
            row, weight = moments[piece[at], i], weights[at] * q[i]
            for j in range(16):
                row[j] += weight * q[j]
    return moments


def _faces(labels: np.ndarray, smooth: np.ndarray) -> Borders:
    """A border for each face between cells of two pieces."""
    faces = []
    for axis in range(3):
        piece, level = labels.swapaxes(0, axis), smooth.swapaxes(0, axis)
        at = np.nonzero((piece[1:] != piece[:-1]) & (piece[1:] >= 0) & (piece[:-1] >= 0))
        lower = np.minimum(level[1:][at], level[:-1][at]).clip(_FAINTEST)
        faces.append((piece[1:][at], piece[:-1][at], lower, lower))
    return Borders(*map(np.concatenate, zip(*faces, strict=True)))
