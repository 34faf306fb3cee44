"""Lazy cubes that are put together from several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import DIMS, cards_of, new_cube, regular, with_beams
from cubeflow.core.flux import flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_columns import pixels_to_sky, sky_to_pixels
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.engine.tiling import plan_tile
from cubeflow.io.tables.positions import to_channels


@dataclass(eq=False)
class Pasted(BlockReader):
    """Readers at their places on one grid. A voxel comes from the first in which it is not blank."""

    readers: Sequence[BlockReader]
    starts: Sequence[Triple]
    shape: Triple

    def _parts(self, box: Box) -> list[tuple[BlockReader, Box, Box]]:
        """Each reader that holds any of a box, with that part on the grid and in its own pixels."""
        parts = []
        for reader, start in zip(self.readers, self.starts, strict=True):
            if (part := box.clip(Box.of(start, np.add(start, reader.shape)))).size:
                parts.append((reader, part, Box.of(*np.subtract(part, start))))
        return parts

    def keys(self, box: Box) -> set[Any]:
        return set().union(*(reader.keys(own) for reader, _, own in self._parts(box)))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = np.full(box.shape, np.nan, self.dtype)
        for reader, part, own in self._parts(box):
            view, values = block[part.within(box)], reader.read(own, chunks)
            np.copyto(view, values, where=~(abs(view) > 0) & ~np.isnan(values))
        return block


@dataclass(eq=False)
class Nearest(BlockReader):
    """A cube's nearest voxels on another grid. Interpolation would smooth the noise on one side of a seam."""

    reader: BlockReader
    z: np.ndarray  # the reader's channel for each of the grid's, or -1
    pixels: np.ndarray  # (2, y, x), likewise
    factors: np.ndarray  # by channel of the grid; they keep the surface brightness

    def __post_init__(self) -> None:
        self.shape = (len(self.z), *self.pixels.shape[1:])

    @classmethod
    def of(cls, reader: BlockReader, own: Geometry, grid: Geometry, box: Box) -> Self | None:
        """For a box in the grid's pixels. None if the cube has nothing there, or cannot be compared."""
        channels = np.arange(box.start[0], box.stop[0])
        z = _inside(channels_in(own, grid, channels), own.shape[0])
        ours, theirs = _brightness(grid), _brightness(own)
        if z.max() < 0 or not ours.unit.is_equivalent(theirs.unit):
            return None
        y, x = np.mgrid[box.slices[1:]]
        x, y = sky_to_pixels(own, pixels_to_sky(grid, x, y))
        pixels = np.array([_inside(y, own.shape[1]), _inside(x, own.shape[2])])
        pixels[:, (pixels < 0).any(0)] = -1
        factors = (theirs[z] / ours[channels.clip(0, grid.shape[0] - 1)]).to_value("")
        return cls(reader, z, pixels, factors.astype("float32")) if pixels.max() >= 0 else None

    @property
    def covered(self) -> Box:
        """The bounds of the voxels that the cube holds."""
        places = [np.flatnonzero(self.z >= 0), *np.nonzero(self.pixels[0] >= 0)]
        return Box.of([each.min() for each in places], [each.max() + 1 for each in places])

    def _span(self, box: Box) -> tuple[Box, list[np.ndarray]]:
        """The reader's box that holds this one's voxels, and their indices."""
        indices = [self.z[box.slices[0]], *self.pixels[:, *box.slices[1:]]]
        first = [
            each[each >= 0].min(initial=size) for each, size in zip(indices, self.reader.shape, strict=True)
        ]
        return Box.of(first, [each.max() + 1 for each in indices]), indices

    def keys(self, box: Box) -> set[Any]:
        span, _ = self._span(box)
        return self.reader.keys(span) if span.size else set()

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        span, indices = self._span(box)
        if not span.size:
            return np.full(box.shape, np.nan, self.dtype)
        z, y, x = ((each - first).clip(0) for each, first in zip(indices, span.start, strict=True))
        block = self.reader.read(span, chunks)[z][:, y, x] * self.factors[box.slices[0], None, None]
        block[indices[0] < 0] = block[:, indices[1] < 0] = np.nan
        return np.ascontiguousarray(block)


def channels_in(other: Geometry, grid: Geometry, z: np.ndarray) -> np.ndarray:
    """Where channels of one cube lie in another; NaN if their axes cannot be compared."""
    for name in ("frequency", "frequency_ratio"):
        if np.isfinite(values := getattr(grid, name)(z)).all() and np.isfinite(getattr(other, name)(0)):
            return to_channels(getattr(other, name), values, other.shape[0])
    return z * np.nan


def _inside(places: np.ndarray, size: int) -> np.ndarray:
    nearest = np.floor(places + 0.5)
    return np.where((nearest >= 0) & (nearest < size), nearest, -1).astype("int32")


def _brightness(geometry: Geometry) -> Any:
    """The flux that a value of 1 stands for in a unit of volume, by channel; or else the cube's unit."""
    z, matrix = np.arange(geometry.shape[0]), geometry.arcsec_per_pixel
    if (scale := flux_scale(geometry)) is None or matrix is None:
        return np.ones(len(z)) * (geometry.unit or u.one)
    per_kms = np.nan_to_num(geometry.frequency(z), nan=1) * abs(geometry.channel_kms(z))
    return scale / per_kms / abs(np.linalg.det(matrix))


def extended(cube: xr.DataArray, box: Box, voxels: Voxels, beams: np.ndarray | None) -> xr.DataArray:
    """A cube of these voxels, on a box of another's pixels that may reach beyond it."""
    pixels = {}
    for dim, first, stop in zip(DIMS, *box, strict=True):
        start, step = regular(cube[dim])
        pixels[dim] = start + step * np.arange(first, stop)
    wider = new_cube(voxels.lazy("paste", plan_tile(box.shape)), cards_of(cube), pixels)
    return with_beams(wider, beams).assign_attrs(cube.attrs)
