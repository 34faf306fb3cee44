"""The reader that cleans a box of an optical cube, a slab at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.numerics.robust import APART
from cubeflow.engine.readers import SLAB_VOXELS, BlockReader, Chunks
from cubeflow.optical.cleaning.continuum_knots import MEAN_REACH
from cubeflow.optical.cleaning.running_continuum import Blocks, RunningContinuum, slabs_of
from cubeflow.optical.cleaning.sky_residuals import without_sky
from cubeflow.optical.cleaning.starless import Star, stars_in
from cubeflow.optical.cleaning.voxel_errors import flat, inverse_errors, whiten, zero_blanks
from cubeflow.optical.noise.model import OpticalNoise

Product = Literal["lines", "residual", "normalized", "weighted", "pair", "sky pair", "survey"]


class Slab(NamedTuple):
    """Some planes of a product. They are few enough to be in the cache still."""

    box: Box
    values: np.ndarray
    inverse: np.ndarray  # 1 / σ
    continuum: Any  # the `RunningContinuum` that was taken from them, or None
    stars: list[Star]  # that were taken too

    def restore(self) -> None:
        """Put the continuum and the stars back, in place. That makes a "sky pair" of a "pair"."""
        self.continuum.add(self.box, self.values, 1)
        for star in self.stars:
            star.subtract(self.values, self.box.start, -1)


def plane_weights(noise: OpticalNoise) -> np.ndarray:
    """The inverse of each plane's noise as a source sees it, near 1; 0 for a blank plane."""
    return (noise.filled > 0) * noise.unit / (noise.sigma * noise.excess)


@dataclass(eq=False)
class Cleaned(BlockReader):
    """See `cleaned`. The continuum's long halo passes as block means, so a task holds little of it."""

    data: BlockReader
    variance: BlockReader | None
    noise: OpticalNoise
    product: Product
    in_slabs: bool

    def __post_init__(self) -> None:
        noise, self.shape, self.blocks = self.noise, self.noise.shape, Blocks.of(self.noise)
        self.has_continuum = self.product == "sky pair"
        scale = noise.sigma if self.variance is None else np.asarray(noise.scale)
        typical = (noise.sigma / scale) ** 2
        darkest = np.minimum(typical, np.percentile(typical, 10))
        self.levels = np.column_stack([scale, typical, darkest]).astype("float32")
        gains = plane_weights(noise) / noise.excess if self.product == "weighted" else np.ones(self.shape[0])
        self.gains = gains.astype("float32")
        # An earlier operation reads its halo again for each slab, and a server is slow to answer.
        self.least_planes = max(16 * self.data.halo[0], 1)
        self.slab_voxels = SLAB_VOXELS * (4 if self.is_remote else 1)

    @property
    def halo(self) -> Triple:
        # Most of the reach is only summed, which costs about a quarter of the rest.
        return tuple(np.add(self.data.halo, (self.blocks.length * MEAN_REACH // 4, 0, 0)))

    def keys(self, box: Box) -> set[Any]:
        keys = self.data.keys(box if self.has_continuum else self.blocks.around(box)[2])
        return keys if self.variance is None else keys | self.variance.keys(self._wider(box))

    def read(self, box: Box, chunks: Chunks) -> Any:
        if self.in_slabs:
            return self._slabs(box, chunks)
        has_errors = self.product in ("pair", "sky pair", "survey")
        parts = [np.empty(box.shape, "float32") for _ in range(1 + has_errors)]
        for slab in self._slabs(box, chunks):
            for whole, part in zip(parts, (slab.values, slab.inverse), strict=False):
                whole[slab.box.within(box)] = part
        if self.product == "survey":
            return *parts, slab.continuum.knots, slab.continuum.places
        return tuple(parts) if has_errors else parts[0]

    def _slabs(self, box: Box, chunks: Chunks) -> Iterator[Slab]:
        wider, read = self._wider(box), partial(self._read_data, chunks)
        field = np.ascontiguousarray(self.noise.field[wider.slices[1:]], "float32")
        field, left = np.where(np.isnan(field), np.float32(1), field), box.start[2] - wider.start[2]
        depth = max(self.slab_voxels // field.size, self.least_planes)
        stars = stars_in(self.noise, box) if self.in_slabs and not self.has_continuum else []
        blocks: Iterator[tuple[Box, np.ndarray]]
        if self.has_continuum:
            continuum, blocks = None, ((slab, read(slab)) for slab in slabs_of(box, depth))
        else:
            continuum = RunningContinuum(self.blocks, box)
            blocks = continuum.slabs(read, field[:, left : left + box.shape[2]].copy(), depth)
        for slab, block in blocks:
            planes, inverse = slab.slices[0], np.empty_like(block)
            if self.product == "lines":
                block[block == 0] = np.nan
            else:
                variance = self._variance(slab, field, chunks)
                inverse_errors(block, variance, field, left, self.levels[planes], inverse)
            if continuum is not None:
                continuum.add(slab, block, -1)
            if self.product != "lines":
                without_sky(self.noise.sky, block, slab.start)
                self._finish(flat(block), flat(inverse), self.gains[planes])
            yield Slab(slab, block, inverse, continuum, stars)

    def _finish(self, values: np.ndarray, inverse: np.ndarray, gains: np.ndarray) -> None:
        if self.product in ("normalized", "weighted"):
            whiten(values, inverse, gains, np.float32(0 if self.product == "weighted" else np.nan))
        elif self.product == "residual":
            values[inverse == 0] = np.nan
        else:
            zero_blanks(values, inverse)

    def _read_data(self, chunks: Chunks, box: Box) -> np.ndarray:
        return self.data.read(box, chunks).astype("float32", copy=False)

    def _variance(self, box: Box, field: np.ndarray, chunks: Chunks) -> np.ndarray:
        if self.variance is None:
            return np.tile(field**2, (box.shape[0], 1, 1))
        return self.variance.read(self._wider(box), chunks).astype("float32", copy=False)

    def _wider(self, box: Box) -> Box:
        return box.grow((0, 0, APART)).clip(Box.whole(self.shape))
