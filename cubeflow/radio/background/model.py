"""The parts of a fitted background. Each is a few flat arrays, and can be subtracted from any block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np
from scipy import fft

from cubeflow.core.boxes import Box
from cubeflow.core.numerics.jit import jit_fused
from cubeflow.core.numerics.render import boxes_touching
from cubeflow.core.numerics.smoothing import sample_grid

SCALE_CELLS = 16  # a side of the coarse noise map that goes with each patch


def _empty(*shape: int, dtype: str = "float32") -> Any:
    return partial(np.zeros, (0, *shape), dtype)


@dataclass(frozen=True, eq=False)
class _Boxed:
    """Sums of spectrum × map, each within a box of the cube."""

    boxes: np.ndarray = field(default_factory=_empty(2, 3, dtype="int64"))
    ranks: np.ndarray = field(default_factory=_empty(dtype="int64"))  # the number of terms in each box
    spectra: np.ndarray = field(default_factory=_empty())  # each box's (rank, z), flattened

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        names = [each.name for each in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in (cls(), *parts)]) for name in names))

    def __len__(self) -> int:
        return len(self.boxes)

    def times(self, factor: float) -> Self:
        return replace(self, spectra=self.spectra * np.float32(factor))

    @property
    def channels(self) -> int:
        """How many hold any part of this."""
        held = (
            first + np.flatnonzero(spectra.reshape(rank, -1).any(0))
            for first, rank, spectra in zip(self.boxes[:, 0, 0], self.ranks, self._spectra, strict=False)
        )
        return len(set().union(*held))

    @cached_property
    def _shapes(self) -> np.ndarray:
        return self.boxes[:, 1] - self.boxes[:, 0]

    @cached_property
    def _spectra(self) -> list[np.ndarray]:
        return np.split(self.spectra, np.cumsum(self.ranks * self._shapes[:, 0]))

    def _within(self, block: Box) -> Iterator[tuple[int, Box, Box]]:
        """Each box that meets a block: its index, itself, and the part that they share."""
        for at in boxes_touching(self.boxes, *block).tolist():
            yield at, (box := Box.of(*self.boxes[at].tolist())), box.clip(block)

    def _maps(self, at: int) -> np.ndarray:
        raise NotImplementedError

    def subtract(self, block: np.ndarray, origin: tuple[int, ...]) -> None:
        """In place. Flagged zeros stay zero."""
        if not len(self):
            return
        held = Box.of(origin, np.add(origin, block.shape))
        for at, box, shared in self._within(held):
            channels, rows, columns = shared.within(box)
            spectra = self._spectra[at].reshape(self.ranks[at], -1)[:, channels]
            if len(wanted := np.flatnonzero(spectra.any(1))):
                maps = np.ascontiguousarray(self._maps(at)[wanted, rows, columns])
                corner = tuple(each.start for each in shared.within(held))
                _subtract(block, corner, np.ascontiguousarray(spectra[wanted]), maps)


@dataclass(frozen=True, eq=False)
class Spots(_Boxed):
    """What covers few pixels, and is kept pixel by pixel: continuum sources and bursts of interference."""

    maps: np.ndarray = field(default_factory=_empty())  # each box's (rank, y, x), flattened

    @classmethod
    def one(cls, start: Any, spectra: np.ndarray, maps: np.ndarray) -> Self:
        box = np.array([[start, np.add(start, (spectra.shape[1], *maps.shape[1:]))]])
        return cls(box, np.array([len(maps)]), *(each.astype("float32").ravel() for each in (spectra, maps)))

    @cached_property
    def _split_maps(self) -> list[np.ndarray]:
        return np.split(self.maps, np.cumsum(self.ranks * self._shapes[:, 1:].prod(1)))

    def _maps(self, at: int) -> np.ndarray:
        return self._split_maps[at].reshape(-1, *self._shapes[at, 1:])


@dataclass(frozen=True, eq=False)
class Waves(_Boxed):
    """What covers a whole patch, and is kept as the few cells of each map's cosine transform that hold it."""

    scales: np.ndarray = field(default_factory=_empty(SCALE_CELLS, SCALE_CELLS))  # the maps' unit
    counts: np.ndarray = field(default_factory=_empty(dtype="int64"))  # of each box's cells
    cells: np.ndarray = field(default_factory=_empty(3, dtype="uint16"))  # (map, row, column)
    values: np.ndarray = field(default_factory=_empty())

    @classmethod
    def one(cls, box: Box, spectra: np.ndarray, transforms: np.ndarray, scale: np.ndarray) -> Self:
        used = transforms.any((1, 2))
        if not used.any():
            return cls()
        spectra, transforms = spectra[used].astype("float32"), transforms[used].astype("float32")
        cells, scales = np.argwhere(transforms).astype("uint16"), scale[None].astype("float32")
        ranks, counts = np.array([[len(spectra)], [len(cells)]])
        return cls(np.array([box]), ranks, spectra.ravel(), scales, counts, cells, transforms[*cells.T])

    def _maps(self, at: int) -> np.ndarray:
        return _inverse_transforms(self, at)


@lru_cache(maxsize=8)  # a search's slabs and its cutouts come back to a patch many times
def _inverse_transforms(waves: Waves, at: int) -> np.ndarray:
    own, sky = slice(waves.counts[:at].sum(), waves.counts[: at + 1].sum()), waves._shapes[at, 1:]
    transforms = np.zeros((waves.ranks[at], *sky), "float32")
    transforms[*waves.cells[own].T] = waves.values[own]
    maps = fft.idctn(transforms, axes=(1, 2), norm="ortho", overwrite_x=True)
    return np.multiply(maps, scale_map(waves.scales[at], sky), out=maps)


def scale_map(scale: np.ndarray, sky: Iterable[int]) -> np.ndarray:
    """A coarse noise map at the pixels of its patch."""
    ny, nx = map(int, sky)
    return sample_grid(scale, (0, 0, 0), (1, ny, nx), (1, -(-ny // SCALE_CELLS), -(-nx // SCALE_CELLS)))


@jit_fused
def _subtract(block: np.ndarray, corner: tuple[int, int, int], spectra: np.ndarray, maps: np.ndarray) -> None:
    first, top, left = corner
    total = np.empty(maps.shape[2], np.float32)
    for y in range(maps.shape[1]):
        for z in range(spectra.shape[1]):
            total[:] = 0
            for term in range(len(maps)):
                amplitude, row = spectra[term, z], maps[term, y]
                for x in range(len(total) if amplitude else 0):
                    total[x] += amplitude * row[x]
            target = block[first + z, top + y, left : left + len(total)]
            for x in range(len(total)):
                target[x] -= total[x] if target[x] != 0 else np.float32(0)


@dataclass(frozen=True)
class Continuum:
    """The pixels whose spectra hold a continuum source, in row order.

    Runs saved in format 1 keep those spectra's baselines here, and later ones keep them as `Spots`.
    """

    y: np.ndarray
    x: np.ndarray
    levels: np.ndarray  # (pixel, knot), joined by straight lines
    inflation: np.ndarray  # multiplies the pixel's noise, to cover the error of its baseline
    knots: np.ndarray  # channels

    @classmethod
    def none(cls) -> "Continuum":
        return cls.of(np.zeros((0, 2), int), np.zeros(0))

    @classmethod
    def of(cls, pixels: np.ndarray, inflation: np.ndarray) -> "Continuum":
        """From rows of (y, x), which may repeat."""
        pixels, index = np.unique(pixels, axis=0, return_inverse=True)
        greatest = np.ones(len(pixels), "float32")
        np.maximum.at(greatest, index.ravel(), inflation)
        y, x = pixels.T.copy()
        return cls(y, x, np.zeros((len(y), 0)), greatest, np.zeros(0))

    def __len__(self) -> int:
        return len(self.y)

    def inside(self, origin: tuple[int, ...], shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The (entries, rows, columns) of the pixels in a block."""
        (_, top, left), (_, rows, columns) = origin, shape
        first, last = self.y.searchsorted((top, top + rows))
        x = self.x[first:last]
        entries = first + np.flatnonzero((x >= left) & (x < left + columns))
        return entries, self.y[entries] - top, self.x[entries] - left

    def subtract(self, block: np.ndarray, origin: tuple[int, ...]) -> None:
        """In place. Flagged zeros stay zero."""
        if self.levels.size:
            from scipy.interpolate import make_interp_spline  # slow to import

            entries, y, x = self.inside(origin, block.shape)
            basis = make_interp_spline(self.knots, np.eye(len(self.knots)), min(len(self.knots) - 1, 1))
            baselines = basis(origin[0] + np.arange(len(block))) @ self.levels[entries].T
            block[:, y, x] -= baselines * (block[:, y, x] != 0)
