"""Boxes of voxels, and grids of them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

Triple = tuple[int, ...]  # along (z, y, x)


class Part(NamedTuple):
    """What a box holds of one cell of a grid."""

    index: Triple  # type: ignore[assignment]
    cell_start: Triple
    box_start: Triple
    shape: Triple

    @property
    def in_cell(self) -> tuple[slice, ...]:
        return tuple(slice(a, a + n) for a, n in zip(self.cell_start, self.shape, strict=True))

    @property
    def in_box(self) -> tuple[slice, ...]:
        return tuple(slice(a, a + n) for a, n in zip(self.box_start, self.shape, strict=True))


class Box(NamedTuple):
    """The voxels with start <= index < stop."""

    start: Triple
    stop: Triple

    @classmethod
    def of(cls, start: Iterable[Any], stop: Iterable[Any]) -> Self:
        """A box of plain integers, from any sequences."""
        return cls(tuple(map(int, start)), tuple(map(int, stop)))

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Self:
        """All of an array."""
        return cls.of((0, 0, 0), shape)

    @property
    def shape(self) -> Triple:
        (z0, y0, x0), (z1, y1, x1) = self
        return max(z1 - z0, 0), max(y1 - y0, 0), max(x1 - x0, 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def within(self, outer: "Box") -> tuple[slice, ...]:
        """The slices that cut this box from an array that holds `outer`."""
        ((z0, y0, x0), (z1, y1, x1)), (z, y, x) = self, outer.start
        return slice(z0 - z, z1 - z), slice(y0 - y, y1 - y), slice(x0 - x, x1 - x)

    def planes(self, start: int, stop: int) -> "Box":
        """The same part of the sky, over other channels."""
        return Box.of((start, *self.start[1:]), (stop, *self.stop[1:]))

    def grow(self, halo: Sequence[int]) -> "Box":
        start = [a - h for a, h in zip(self.start, halo, strict=True)]
        return Box.of(start, [b + h for b, h in zip(self.stop, halo, strict=True)])

    def clip(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.start, other.start)), tuple(map(min, self.stop, other.stop)))

    def union(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.start, other.start)), tuple(map(max, self.stop, other.stop)))

    def scale(self, factors: Sequence[int]) -> "Box":
        """The same region on a grid that is finer by `factors`."""
        return Box.of(*([n * f for n, f in zip(corner, factors, strict=True)] for corner in self))

    def coarsen(self, factors: Sequence[int]) -> "Box":
        """The cells of a coarser grid that this box touches."""
        start = [a // f for a, f in zip(self.start, factors, strict=True)]
        return Box.of(start, [-(-b // f) for b, f in zip(self.stop, factors, strict=True)])

    def align(self, steps: Sequence[int]) -> "Box":
        """Grow to multiples of `steps`."""
        return self.coarsen(steps).scale(steps)

    def cells(self, cell: Sequence[int]) -> Iterator[tuple[Triple, "Box"]]:
        """The index and the whole box of each cell of a global grid that this box touches."""
        for index in itertools.product(*map(range, *self.coarsen(cell))):
            yield index, Box(index, tuple(i + 1 for i in index)).scale(cell)

    def _spans(self, cell: Sequence[int]) -> list[list[tuple[int, int]]]:
        """For each axis, the start and the stop within each cell of a global grid."""
        return [
            [(max(at, a), min(at + n, b)) for at in range(a // n * n, b, n)]
            for a, b, n in zip(self.start, self.stop, map(int, cell), strict=True)
        ]

    def split(self, cell: Sequence[int]) -> list["Box"]:
        """Cut along a global grid."""
        return [Box(*zip(*spans, strict=True)) for spans in itertools.product(*self._spans(cell))]

    def parts(self, cell: Sequence[int]) -> Iterator[Part]:
        """Likewise, with the place of each part in its cell and in this box."""
        axes = [
            [(*divmod(a, n), a - start, b - a) for a, b in spans]
            for spans, start, n in zip(self._spans(cell), self.start, cell, strict=True)
        ]
        return (Part(*zip(*each, strict=True)) for each in itertools.product(*axes))

    def pieces(self, most: Sequence[int]) -> list["Box"]:
        """Cut into the fewest pieces of at most this shape."""
        steps = [even(size, limit) for size, limit in zip(self.shape, most, strict=True)]
        parts = Box.whole(self.shape).split(steps)
        return [
            Box.of(*([a + b for a, b in zip(c, self.start, strict=True)] for c in part)) for part in parts
        ]


def even(size: int, most: int, multiple: int = 1) -> int:
    """The step, near or below `most`, that cuts `size` into the fewest and most equal parts."""
    parts = -(-size // max(most, multiple))
    return -(-size // (parts * multiple)) * multiple
