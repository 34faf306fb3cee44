"""Block readers that slice other readers, or combine them voxel by voxel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.engine.readers import BlockReader, Chunks


class _Edit(BlockReader):
    def _in_slabs(self, box: Box, voxels_read: int, read: Callable[[Box], np.ndarray]) -> np.ndarray:
        """Intermediate arrays stay small, however large the box."""
        block = np.empty(box.shape, self.dtype)
        for slab in box.pieces(self._slab_shape(box, voxels_read)) if box.size else ():
            block[slab.within(box)] = read(slab)
        return block


@dataclass(eq=False)
class Sliced(_Edit):
    """Evenly spaced voxels of one reader."""

    whole: BlockReader
    axes: Sequence[range]  # the indices of `whole` that are kept

    def __post_init__(self) -> None:
        self.shape, self.dtype = tuple(map(len, self.axes)), self.whole.dtype

    def _span(self, box: Box) -> Box:
        ends = np.sort([(axis[a], axis[b - 1]) for axis, a, b in zip(self.axes, *box, strict=True)])
        return Box.of(ends[:, 0], ends[:, 1] + 1)

    def keys(self, box: Box) -> set[Any]:
        return self.whole.keys(self._span(box))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        def read(part: Box) -> np.ndarray:
            return self.whole.read(self._span(part), chunks)[*(np.s_[:: a.step] for a in self.axes)]

        if all(axis.step == 1 for axis in self.axes):
            return read(box)
        return self._in_slabs(box, self._span(box).size, read)


@dataclass(eq=False)
class Pointwise(_Edit):
    """A function of the voxels at one place. An input that it uses twice is read once."""

    function: Callable[..., np.ndarray]
    arguments: Sequence[Any]  # readers, which broadcast, and numbers
    shape: Triple
    dtype: np.dtype = BlockReader.dtype

    @property
    def in_memory(self) -> bool:
        return all(reader.in_memory for reader in self.inputs)  # the cube may be any of the arguments

    def keys(self, box: Box) -> set[Any]:
        return set().union(*(reader.keys(_broadcast(box, reader)) for reader in self.inputs))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        def value(each: Any, part: Box, known: dict[int, Any]) -> Any:
            if not isinstance(each, BlockReader):
                return each
            if id(each) not in known and isinstance(each, Pointwise):
                known[id(each)] = each.function(*(value(inner, part, known) for inner in each.arguments))
            elif id(each) not in known:
                known[id(each)] = each.read(_broadcast(part, each), chunks)
            return known[id(each)]

        return self._in_slabs(box, box.size, lambda part: value(self, part, {}))


def _broadcast(box: Box, reader: BlockReader) -> Box:
    long = np.greater(reader.shape, 1)
    return Box.of(np.where(long, box.start, 0), np.where(long, box.stop, 1))
