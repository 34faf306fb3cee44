"""The continuum of a box of voxels, measured as its planes are read."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.optical.cleaning.continuum_knots import MEAN_REACH, block_means, continuum_knots, interpolate
from cubeflow.optical.cleaning.voxel_errors import flat
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.tuning import NOISE


class Blocks(NamedTuple):
    """The band in runs of planes, each of which gives the continuum one knot."""

    length: int
    weights: np.ndarray  # of each plane in its block's mean
    errors: np.ndarray  # of each block's mean

    @classmethod
    def of(cls, noise: OpticalNoise) -> Self:
        length = round(min(NOISE.block_kms / noise.sampling.usual_kms, noise.shape[0] / 8))
        length, weights = max(length, 2), (noise.sigma.min() / noise.sigma) ** 2 / np.sqrt(1 + noise.strength)
        sums = np.add.reduceat(weights, np.arange(0, len(weights), length))
        errors = 1.15 * noise.sigma.min() * sums**-0.5
        return cls(length, weights.astype("float32"), errors.astype("float32"))

    def around(self, box: Box) -> tuple[np.ndarray, range, Box]:
        """Where a box's planes lie among their knots, those knots, and the voxels that they need."""
        count = len(self.errors)
        places = np.clip((np.arange(box.start[0], box.stop[0]) + 0.5) / self.length - 0.5, 0, count - 1)
        knots = range(int(places[0]), min(int(places[-1]) + 2, count))
        first, last = max(knots.start - MEAN_REACH, 0), knots.stop + MEAN_REACH
        needed = box.planes(first * self.length, min(last * self.length, len(self.weights)))
        return places - knots.start, knots, needed


class RunningContinuum:
    """Each voxel is read once, and is held only until the blocks beyond it have given its continuum.

    `knots` is complete when `slabs` has ended. The box's planes lie at `places` among them.
    """

    def __init__(self, blocks: Blocks, box: Box) -> None:
        self.blocks, self.box = blocks, box
        self.places, self.wanted, self.needed = blocks.around(box)
        self.knots = np.empty((len(self.wanted), *box.shape[1:]), "float32")

    def slabs(
        self, read: Callable[[Box], np.ndarray], field: np.ndarray, depth: int
    ) -> Iterator[tuple[Box, np.ndarray]]:
        """The box's voxels as read, about `depth` planes at a time. `field` is its pixels' noise."""
        (length, weights, errors), box, knots = self.blocks, self.box, flat(self.knots)
        used, is_slab = self.needed.coarsen((length, 1, 1)).slices[0], len(errors) <= NOISE.slab_blocks
        means = np.empty((used.stop - used.start, field.size), "float32")
        offset, waiting, known = self.wanted.start - used.start, deque[tuple[Box, np.ndarray]](), 0
        for part in slabs_of(self.needed, max(depth // length, 1) * length):
            block = read(part)
            first, summed = (-(-end[0] // length) - used.start for end in part)
            block_means(flat(block), weights[part.start[0] :], length, means[first:summed])
            if (slab := part.clip(box)).size:
                waiting.append((slab, block[slab.within(part)[0]]))
            ready = len(knots) if summed == len(means) else min(summed - MEAN_REACH - offset, len(knots))
            if ready > known:
                continuum_knots(
                    means, errors[used], field.ravel(), offset + known, is_slab, knots[known:ready]
                )
                known = ready
            while waiting and (known == len(knots) or self._places_of(waiting[0][0])[-1] + 1 < known):
                yield waiting.popleft()

    def add(self, slab: Box, block: np.ndarray, sign: int) -> None:
        """To one of the `slabs`, in place, with a sign."""
        interpolate(flat(self.knots), self._places_of(slab), np.float32(sign), flat(block))

    def _places_of(self, slab: Box) -> np.ndarray:
        return self.places[slab.within(self.box)[0]]


def slabs_of(box: Box, depth: int) -> list[Box]:
    """A box in runs of so many planes, counted from its first."""
    return [box.planes(z, min(z + depth, box.stop[0])) for z in range(box.start[0], box.stop[0], depth)]
