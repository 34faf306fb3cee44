"""From one group of masks to its galaxies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import cut_runs, to_runs
from cubeflow.core.numerics.filters import FWHM, gaussian_taps
from cubeflow.detection.sky_filters import smoothed_sigma
from cubeflow.engine.graph import ReadBox
from cubeflow.engine.turns import in_turn
from cubeflow.radio.masking.clip import search_excess
from cubeflow.radio.masking.counterparts import counterpart_odds
from cubeflow.radio.masking.features import brighter_first
from cubeflow.radio.masking.groups import Group
from cubeflow.radio.masking.join import join_pieces, learnt_odds
from cubeflow.radio.masking.models import Gaussian, bridge, outskirts, share_cells
from cubeflow.radio.masking.pieces import cut_into_pieces
from cubeflow.radio.matched.bank import PEAK
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import beam_pixels

_LAST_COLUMN = np.array([0, 0, 0, 0, 1], "int32")


class Galaxies(NamedTuple):
    """What a group of masks holds."""

    runs: np.ndarray  # of cells
    galaxy: np.ndarray  # of each run
    bridges: np.ndarray  # runs between the parts of a galaxy, with that galaxy as a fifth column
    distinct: np.ndarray  # the probability that each galaxy is no part of a brighter one
    blend: np.ndarray  # 1 + the mask that each shared with another; 0 if there is none
    outskirts: np.ndarray  # the beams by which each is expected to reach beyond its mask
    peaks: np.ndarray  # `PEAK` in voxels, for those that shared a mask

    @classmethod
    def unchanged(cls, runs: np.ndarray, masks: np.ndarray) -> "Galaxies":
        """One for each mask."""
        zeros, bridges = np.zeros(masks.max() + 1, int), np.zeros((0, 5), "int32")
        return cls(runs, masks, bridges, zeros + 1.0, zeros, zeros, np.zeros((len(zeros), len(PEAK))))

    @classmethod
    def of(cls, groups: "list[Galaxies]") -> "Galaxies":
        """Those of many groups, numbered through."""
        firsts = np.cumsum([0, *(len(each.blend) for each in groups[:-1])], dtype="int32")
        numbered = [
            each._replace(galaxy=each.galaxy + first, bridges=each.bridges + first * _LAST_COLUMN)
            for each, first in zip(groups, firsts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*numbered, strict=True)))


@dataclass(frozen=True)
class Deblender:
    """What a task needs to deblend groups whose cutouts are on `grid`."""

    grid: Grid
    channel_kms: float
    search: dict[str, Any]  # the `meta` of its peaks
    sizes: np.ndarray  # of the search's templates: FWHM in pixels
    widths: np.ndarray  # and channels
    positions: np.ndarray  # (z, y, x) of galaxies that a catalogue lists, in voxels; z may be NaN

    def galaxies(self, read: ReadBox, box: Box, group: Group) -> Galaxies:
        """Cut the masks into pieces, and join those that are one galaxy."""
        cells = read(box)
        with in_turn(cells.size):
            return self._galaxies(cells, box, group)

    def _galaxies(self, cells: np.ndarray, box: Box, group: Group) -> Galaxies:
        factors = np.array(self.grid.factors)
        pieces, labels = cut_into_pieces(
            cells, group.painted(), self.grid, box, self.channel_kms * factors[0]
        )
        listed = (self.positions + 0.5) / factors - 0.5 - box.start
        listed = listed[~((listed < 0) | (listed > box.shape)).any(1)]
        found, joined, odds = join_pieces(
            pieces, lambda now, _: learnt_odds(now) + counterpart_odds(now, listed)
        )
        labels = share_cells(pieces, labels, joined)
        runs, galaxy, origin = cut_runs(group.runs, labels, box.start, group.binning)

        distinct, peaks = np.ones(len(found)), np.zeros((len(found), len(PEAK)))
        np.minimum.at(distinct, brighter_first(found)[1], special.expit(-odds))
        owner, mask = np.unique([galaxy, group.masks[origin]], axis=1)
        blend, shared = np.zeros(len(found), int), np.bincount(mask)[mask] > 1
        blend[owner[shared]] = mask[shared] + 1
        parted = (np.bincount(owner) > 1) & (group.binning == 1)
        bridges = [np.zeros((0, 5), "int32")]
        for at in np.flatnonzero(parted | (blend > 0)):
            own = labels == at
            model = Gaussian.of(np.argwhere(own), pieces.smooth[own])
            if blend[at]:
                peaks[at] = self._best_template(cells * own, box, model.centre)
            if parted[at]:
                gap = to_runs(bridge(model, own) & (labels < 0), box.start)
                bridges.append(np.insert(gap, 4, at, axis=1))
        return Galaxies(
            runs, galaxy, np.concatenate(bridges), distinct, blend, outskirts(found, labels), peaks
        )

    def _best_template(self, own: np.ndarray, box: Box, centre: np.ndarray) -> list[float]:
        """The search's peak held the light of both galaxies, so each is given one from its `own` cells."""
        factors, planes, best = np.array(self.grid.factors), np.arange(len(own)), (-np.inf, 0.0, 0.0, 0.0)
        lengths = np.maximum(self.widths // factors[0], 1)
        gains = [self.grid.gains(length)[box.slices[0]] for length in lengths]
        for size in self.sizes:
            sigma = size / factors[1] / FWHM
            rows, columns = (
                np.exp(-0.5 * ((np.arange(count) - at) / sigma) ** 2) / np.sqrt(2 * np.pi) / sigma
                for count, at in zip(own.shape[1:], centre[1:], strict=True)
            )
            sums = np.r_[0, np.cumsum(own @ columns @ rows)]
            sums /= smoothed_sigma(self.grid.covariance, gaussian_taps(sigma, 3))
            for width, length, gain in zip(self.widths, lengths, gains, strict=True):
                snr = (sums[np.minimum(planes + length, len(own))] - sums[planes]) * gain
                best = max(best, (snr.max(), size, width, snr.argmax() + (length - 1) / 2))
        strength, size, width, z = best
        place = np.add([min(z, len(own) - 1), *centre[1:]], box.start)
        beams = size / factors[1] / beam_pixels(self.grid.beam)
        excess = search_excess(self.search, self.grid, beams, max(width // factors[0], 1))[int(place[0])]
        return [*(place + 0.5) * factors - 0.5, strength / excess, size, width]
