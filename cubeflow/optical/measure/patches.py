"""Sum the spectra of the sources in one patch of the field, as its slabs are read."""

from typing import Any, NamedTuple

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.optical.cleaning.reader import Slab
from cubeflow.optical.measure.deblend import Overlaps, unmix
from cubeflow.optical.measure.sites import Sites
from cubeflow.optical.noise.model import Sampling
from cubeflow.optical.psf.stamps import weighted_spectra


class Patch(NamedTuple):
    """The sources of one task, with their neighbours."""

    sites: Sites
    groups: list[list[int]]  # each wanted source, and then those that it is fitted with
    pairs: list[tuple[int, int]]  # the second lights up the stamp of the first
    has_continuum: bool

    @classmethod
    def of(cls, sites: Sites, blends: Overlaps, rows: list[int], has_continuum: bool) -> "Patch":
        groups = [[at, *blends.shares[at]] for at in blends.same[rows].tolist()]
        index = {row: at for at, row in enumerate(sorted({row for group in groups for row in group}))}
        pairs = [(index[i], index[j]) for i in index for j in blends.shares[i] if j in index]
        groups = [[index[k] for k in group] for group in groups]
        return cls(sites.take(np.array(list(index))), groups, pairs, has_continuum)

    def images(self, sampling: Sampling, fwhm: float, beta: float) -> list[np.ndarray]:
        """Each source p in its stamp, and then √(pᵢ pⱼ) for each pair. A source is drawn once."""
        stamps, wide = self.sites.stamp, self.sites.stamp.copy()
        for i, j in self.pairs:
            wide[j] = np.minimum(wide[j, 0], stamps[i, 0]), np.maximum(wide[j, 1], stamps[i, 1])
        drawn = [self.sites.image(at, sampling, fwhm, beta, stamp) for at, stamp in enumerate(wide)]

        def within(i: int, j: int) -> np.ndarray:
            return drawn[j][*map(slice, *(stamps[i] - wide[j, 0]))]

        own = [within(at, at) for at in range(len(stamps))]
        return own + [np.sqrt(own[i] * within(i, j)) for i, j in self.pairs]


def extract_patches(
    sampling: Sampling,
    starts: np.ndarray,
    moffats: np.ndarray,
    unit: float,
    read: Any,
    box: Box,
    patches: list[Patch],
) -> list[np.ndarray]:
    """Each patch's (flux or error, source, plane). The `moffats` hold for the runs of planes from `starts`.

    Patches that keep the continuum come last, and it is put back for them if the slabs lack it.
    """
    sums = [_Sums(patch, box, sampling, moffats, unit) for patch in patches]
    for slab in read(box):
        lacks_continuum = slab.continuum is not None
        for each in sums:
            if each.patch.has_continuum and lacks_continuum:
                slab.restore()
                lacks_continuum = False
            each.add(slab, starts)
    return [each.spectra() for each in sums]


class _Sums:
    """The `weighted_spectra` of a patch, so far."""

    def __init__(self, patch: Patch, box: Box, sampling: Sampling, moffats: np.ndarray, unit: float) -> None:
        self.patch, self.sampling, self.moffats, self.unit = patch, sampling, moffats, unit
        owners = [*range(len(patch.sites)), *(i for i, _ in patch.pairs)]
        corners, stops = patch.sites.stamp[owners].swapaxes(0, 1)
        self.stamps = np.column_stack([corners - box.start[1:], stops - corners])
        self.parts, self.run, self.shares = list[np.ndarray](), -1, np.empty(0, "float32")

    def add(self, slab: Slab, starts: np.ndarray) -> None:
        edges = np.clip(starts - slab.box.start[0], 0, len(slab.values))
        for run in np.flatnonzero(np.diff(edges)).tolist():
            if run != self.run:
                images = self.patch.images(self.sampling, *self.moffats[run])
                self.run = run
                self.shares = (self.unit * np.concatenate([each.ravel() for each in images])).astype(
                    "float32"
                )
            values, inverse = (each[slice(*edges[run : run + 2])] for each in (slab.values, slab.inverse))
            self.parts.append(weighted_spectra(values, inverse, self.stamps, self.shares))

    def spectra(self) -> np.ndarray:
        sums = np.concatenate(self.parts, axis=2)
        crossed = dict(zip(self.patch.pairs, sums[1, len(self.patch.sites) :], strict=True))
        return self.unit * np.stack([unmix(group, sums, crossed) for group in self.patch.groups], 1)
