"""From one group of masks to its galaxies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, special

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

    @cached_property
    def _templates(self) -> tuple[np.ndarray, ...]:
        """Each size's σ and each width's length in cells, the widths' gains, and the sizes' noise."""
        sigmas, lengths = (
            self.sizes / self.grid.factors[1] / FWHM,
            np.maximum(self.widths // self.grid.factors[0], 1),
        )
        noise = [smoothed_sigma(self.grid.covariance, gaussian_taps(sigma, 3)) for sigma in sigmas]
        return sigmas, lengths, np.array([self.grid.gains(length) for length in lengths]), np.array(noise)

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
        extents = ndimage.find_objects(labels + 1) if parted.any() or blend.any() else []
        for at in np.flatnonzero(parted | (blend > 0)):
            extent = Box.of(*zip(*((each.start, each.stop) for each in extents[at]), strict=True))
            own = labels[extent.slices] == at
            model = Gaussian.of(np.argwhere(own) + extent.start, pieces.smooth[extent.slices][own])
            if blend[at]:
                peaks[at] = self._best_template(cells[extent.slices] * own, extent, box, model.centre)
            if parted[at]:
                expected, part = bridge(model, extent, Box.whole(box.shape))
                gap = to_runs(
                    expected & (labels[part.slices] < 0), tuple(np.add(box.start, part.start).tolist())
                )
                bridges.append(np.insert(gap, 4, at, axis=1))
        return Galaxies(
            runs, galaxy, np.concatenate(bridges), distinct, blend, outskirts(found, labels), peaks
        )

    def _best_template(self, own: np.ndarray, extent: Box, box: Box, centre: np.ndarray) -> list[float]:
        """The search's peak held the light of both galaxies, so each is given one from its `own` cells.

        Those fill `extent`, within the cutout at `box`.
        """
        factors, planes, best = np.array(self.grid.factors), np.arange(box.shape[0]), (-np.inf, 0.0, 0.0, 0.0)
        sigmas, lengths, gains, sky_noise = self._templates
        stops, spectrum = np.minimum(planes + lengths[:, None], len(planes)), np.zeros(len(planes))
        for size, sigma, noise in zip(self.sizes, sigmas, sky_noise, strict=True):
            rows, columns = (
                np.exp(-0.5 * ((np.arange(first, stop) - at) / sigma) ** 2) / np.sqrt(2 * np.pi) / sigma
                for first, stop, at in zip(extent.start[1:], extent.stop[1:], centre[1:], strict=True)
            )
            spectrum[extent.slices[0]] = own @ columns @ rows
            sums = np.concatenate([[0], np.cumsum(spectrum)]) / noise
            for width, length, snr in zip(
                self.widths, lengths, (sums[stops] - sums[:-1]) * gains[:, box.slices[0]], strict=True
            ):
                best = max(best, (snr.max(), size, width, snr.argmax() + (length - 1) / 2))
        strength, size, width, z = best
        place = np.add([min(z, len(planes) - 1), *centre[1:]], box.start)
        beams = size / factors[1] / beam_pixels(self.grid.beam)
        excess = search_excess(self.search, self.grid, beams, max(width // factors[0], 1))[int(place[0])]
        return [*(place + 0.5) * factors - 0.5, strength / excess, size, width]
