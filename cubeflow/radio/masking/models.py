"""Galaxies as Gaussians in (z, y, x), which say whose a contested cell is and where a gap hides emission."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from cubeflow.core.boxes import Box
from cubeflow.radio.masking.features import mean_and_covariance
from cubeflow.radio.masking.pieces import Pieces
from cubeflow.radio.masking.tuning import TUNING

_ROUNDS = 8  # of expectation and maximisation; more hardly change a flux
_FIT_CELLS = 2**14  # a larger pair is fitted on a sample


class Gaussian(NamedTuple):
    """In the cells of a cutout."""

    flux: float
    centre: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, weights: np.ndarray) -> Self:
        """The one with the moments of these rows of (z, y, x), each a cell wide."""
        weights = np.maximum(weights, 1e-9, dtype=float)
        flux = weights.sum()
        offsets = cells - (centre := weights @ cells / flux)
        return cls(flux, centre, offsets.T * weights @ offsets / flux + np.eye(3) / 12)

    def distances(self, cells: np.ndarray) -> np.ndarray:
        """From the centre, in σ²."""
        offsets = cells - self.centre
        return np.einsum("...i,...i", offsets @ np.linalg.inv(self.covariance), offsets)

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        return np.log(self.flux / np.sqrt(np.linalg.det(self.covariance))) - self.distances(cells) / 2


def share_cells(pieces: Pieces, labels: np.ndarray, galaxy: np.ndarray) -> np.ndarray:
    """The galaxy of each cell, given the piece of each cell and the galaxy of each piece.

    Where two galaxies touch, a Gaussian is fitted to each, jointly. In the pieces along their border,
    each cell below the saddle between them goes to the model that is brighter there.
    """
    owners, sides = np.append(galaxy, -1).astype("int32")[labels], np.array(pieces.borders[:2])
    masked, pairs = np.flatnonzero(labels >= 0), np.sort(galaxy[sides], axis=0).T
    owner = owners.take(masked)
    for *pair, saddle, _ in zip(*pieces.borders.relabelled(galaxy), strict=True):
        rows = np.flatnonzero((owner == pair[0]) | (owner == pair[1]))
        inside, second = masked[rows], owner[rows] == pair[1]
        cells, values = np.array(np.unravel_index(inside, labels.shape), float).T, pieces.smooth.take(inside)
        sample = slice(None, None, -(-len(cells) // _FIT_CELLS))
        share = 1.0 * second[sample]
        for _ in range(_ROUNDS):
            one, other = (Gaussian.of(cells[sample], values[sample] * each) for each in (1 - share, share))
            share = special.expit(other.log_density(cells[sample]) - one.log_density(cells[sample]))
        bordering = sides[:, np.equal(pairs, pair).all(1)]
        level = min(saddle, values[second].max(), values[~second].max())
        contested = np.isin(labels.take(inside), bordering) & (values < level)
        second[contested] = other.log_density(cells[contested]) > one.log_density(cells[contested])
        owner[rows] = np.where(second, pair[1], pair[0])
    owners.put(masked, owner)
    return owners


def outskirts(galaxies: Pieces, labels: np.ndarray) -> np.ndarray:
    """How many beams each galaxy's model reaches beyond its mask on the sky.

    A large, faint disc is cut off by the clip while it is still bright, at about 2σ of its own moments.
    """
    covariance = mean_and_covariance(galaxies.moments, galaxies.to_place)[1][:, 1:, 1:]
    _, y, x = cells = np.nonzero(labels >= 0)
    covered = np.unique(np.ravel_multi_index((labels[cells], y, x), (len(galaxies), *labels.shape[1:])))
    pixels = np.bincount(covered // labels[0].size, minlength=len(galaxies))
    radius = np.sqrt(pixels * np.linalg.det(galaxies.to_place[1:, 1:]) / np.pi)
    return TUNING.model_reach * np.linalg.det(covariance) ** 0.25 - radius


def bridge(model: Gaussian, own: Box, whole: Box) -> tuple[np.ndarray, Box]:
    """The cells, within the planes of a galaxy's `own` box, where its model expects emission; and their box.

    They fill the evenly bright ellipsoid that has the model's moments, whose radius is √5 σ.
    """
    reach = np.sqrt(5 * np.diag(model.covariance))
    box = Box.of(np.floor(model.centre - reach), np.ceil(model.centre + reach) + 1)
    box = box.clip(whole.planes(own.start[0], own.stop[0]))
    return model.distances(np.moveaxis(np.mgrid[box.slices], 0, -1)) < 5, box
