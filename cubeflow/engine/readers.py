"""Block readers: anything from which a task can read a box of voxels for itself.

A chain of operations is a chain of readers. Reading a box from the last one reads the box plus the
summed halos from the first, so the whole chain is one task.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.errors import CubeflowError, InputError
from cubeflow.engine.digest import unrepeated

Chunks = Mapping[Any, np.ndarray]  # Dask chunks that a task was handed, by key
TRUSTED = "trusted"  # a key among them, if another pass verifies the checksums of what is read
SLAB_VOXELS = 2**21  # stays in the last-level cache


class BlockReader(ABC):
    """A (z, y, x) array that is read a box at a time."""

    shape: Triple
    dtype: np.dtype = np.dtype("float32")

    @abstractmethod
    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        """A new, C-ordered array of the voxels in `box`, which lies inside the reader."""

    @property
    def inputs(self) -> list["BlockReader"]:
        """The readers that this one draws on: those among its attributes, singly or in a sequence."""
        groups = (each if isinstance(each, list | tuple) else [each] for each in vars(self).copy().values())
        return [each for group in groups for each in group if isinstance(each, BlockReader)]

    def keys(self, box: Box) -> set[Any]:
        """The Dask chunks that `read` needs. Override it if the inputs are read outside `box`."""
        return set().union(*(reader.keys(box) for reader in self.inputs))

    @property
    def halo(self) -> Triple:
        """How far a read reaches beyond its box."""
        return tuple(np.max([(0, 0, 0), *(reader.halo for reader in self.inputs)], axis=0).tolist())

    @property
    def in_memory(self) -> bool:
        """Whether the cube, which is the first input, is an array that this process holds."""
        return any(reader.in_memory for reader in self.inputs[:1])

    @property
    def is_remote(self) -> bool:
        """Whether voxels come from a server, so that reads should be few and long."""
        return any(reader.is_remote for reader in self.inputs)

    def changed(self) -> str | None:
        """The name of the file or store that this reader itself reads, if it is no longer as opened."""
        return None

    def check(self) -> None:
        """Raise if a file in the chain was replaced after its header was read."""
        chain: list[BlockReader] = [self]
        for reader in chain:
            with suppress(OSError):  # reading will say what is wrong
                if name := reader.changed():
                    raise InputError(f"{name}: it has changed since it was opened: start again")
            chain.extend(each for each in reader.inputs if id(each) not in map(id, chain))

    def _slab_shape(self, box: Box, voxels_read: int) -> Triple:
        """Planes of `box` that fit the cache, but enough of them that the halo is a small overhead."""
        if voxels_read <= SLAB_VOXELS:  # a cutout, for which walking the chain takes longer than reading
            return self.shape
        voxels = SLAB_VOXELS * 4 if self.is_remote else SLAB_VOXELS // 2
        return max(voxels * box.shape[0] // max(voxels_read, 1), 16 * self.halo[0], 1), *self.shape[1:]


class ArrayReader(BlockReader):
    """A NumPy array or a memory map."""

    in_memory = True

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, tuple(array.shape)

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        return np.array(self.array[box.slices], self.dtype, order="C")

    def __getstate__(self) -> tuple[Any, Triple]:
        """A plane that is broadcast over the channels is pickled as one plane."""
        return unrepeated(self.array) if isinstance(self.array, np.ndarray) else self.array, self.shape

    def __setstate__(self, state: tuple[Any, Triple]) -> None:
        array, self.shape = state
        self.array = array if array.shape == self.shape else np.broadcast_to(array, self.shape)


class DaskReader(BlockReader):
    """A foreign Dask array, which cubeflow did not build. The scheduler hands each task its chunks."""

    def __init__(self, name: str, chunks: Sequence[Sequence[int]]) -> None:
        self.name, self.edges = name, [np.cumsum([0, *sizes]) for sizes in chunks]
        self.shape = tuple(int(edges[-1]) for edges in self.edges)

    def keys(self, box: Box) -> set[Any]:
        first = [np.searchsorted(e, a, "right") - 1 for e, a in zip(self.edges, box.start, strict=True)]
        last = [np.searchsorted(e, b) for e, b in zip(self.edges, box.stop, strict=True)]
        return {(self.name, *index) for index, _ in Box.of(first, last).cells((1, 1, 1))}

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = np.empty(box.shape, self.dtype)
        for key in self.keys(box):
            held = Box.of(*([e[i + end] for e, i in zip(self.edges, key[1:], strict=True)] for end in (0, 1)))
            part = held.clip(box)
            block[part.within(box)] = chunks[key][part.within(held)]
        return block


@dataclass(eq=False)
class Stack(BlockReader):
    """Readers of one shape, read together along a new leading axis."""

    readers: Sequence[BlockReader]

    def __post_init__(self) -> None:
        self.shape = self.readers[0].shape

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        return np.array([reader.read(box, chunks) for reader in self.readers], self.dtype)


@dataclass(eq=False)
class Overlap(BlockReader):
    """A kernel applied to other readers, with a halo.

    `kernel(blocks, seen, box, chunks)` gets a block of each reader, covering `seen`, which is `box` with
    its halo. It returns an array of the same shape, from which `box` is then cut.
    """

    kernel: Callable[[list[np.ndarray], Box, Box, Chunks], np.ndarray]
    readers: Sequence[BlockReader]
    depth: Triple = (0, 0, 0)  # this kernel's own halo, as in Dask's map_overlap
    boundary: Any = "none"
    align: Triple = (1, 1, 1)  # blocks start and stop at multiples of this
    dtype: np.dtype = BlockReader.dtype
    deferred_keys: tuple[Any, ...] = ()  # of other Dask values, which the kernel finds in `chunks`
    may_trim: bool = False  # whether the kernel may return `box` alone

    def __post_init__(self) -> None:
        self.shape = self.readers[0].shape

    @property
    def halo(self) -> Triple:
        return tuple(np.add(super().halo, self.depth))

    def _boxes(self, box: Box) -> tuple[Box, Box]:
        """The box that the kernel sees, and the one to read for it."""
        if not any(self.depth) and max(self.align) == 1:
            return box, box
        seen, whole = box.grow(self.depth).align(self.align), Box.whole(self.shape)
        if self.boundary == "none":
            seen = seen.clip(whole)
        if self.boundary not in ("reflect", "symmetric"):
            return seen, seen.clip(whole)
        mirrored = Box.of(
            [min(a, 2 * n - b - 1) for a, b, n in zip(seen.start, seen.stop, self.shape, strict=True)],
            [max(b, 1 - a) for a, b in zip(seen.start, seen.stop, strict=True)],
        )
        return seen, mirrored.clip(whole)

    def keys(self, box: Box) -> set[Any]:
        return set(self.deferred_keys).union(*(reader.keys(self._boxes(box)[1]) for reader in self.readers))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        seen, held = self._boxes(box)
        blocks = [reader.read(held, chunks) for reader in self.readers]
        if seen != held:
            padded = seen.union(held)
            before, after = np.subtract(held.start, padded.start), np.subtract(padded.stop, held.stop)
            widths = np.transpose([before, after])
            named = isinstance(self.boundary, str)
            mode = {"mode": self.boundary} if named else {"constant_values": self.boundary}
            blocks = [np.ascontiguousarray(np.pad(b, widths, **mode)[seen.within(padded)]) for b in blocks]
        result = self.kernel(blocks, seen, box, chunks)
        if self.may_trim and np.shape(result) == box.shape:
            return np.ascontiguousarray(result, self.dtype)
        if np.shape(result) != seen.shape:
            raise CubeflowError(
                f"a kernel must return its input's shape {seen.shape}, halo included, not {np.shape(result)}"
            )
        return np.ascontiguousarray(result[box.within(seen)], self.dtype)


@dataclass(eq=False)
class Reduced(BlockReader):
    """A reader on a coarser grid. `kernel(block, origin, out)` fills `out` from whole cells.

    The fine voxels pass through in slabs, so a task holds only the coarse ones.
    """

    kernel: Callable[[np.ndarray, Triple, np.ndarray], None]
    fine: BlockReader
    factors: Triple
    shape: Triple

    @property
    def halo(self) -> Triple:
        return tuple(-(-h // f) for h, f in zip(self.fine.halo, self.factors, strict=True))

    def _fine_box(self, box: Box) -> Box:
        return box.scale(self.factors).clip(Box.whole(self.fine.shape))

    def keys(self, box: Box) -> set[Any]:
        return self.fine.keys(self._fine_box(box))

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        out = np.empty(box.shape, self.dtype)
        for slab in box.split(self._slab_shape(box, self._fine_box(box).size)):
            fine = self._fine_box(slab)
            self.kernel(self.fine.read(fine, chunks), fine.start, out[slab.within(box)])
        return out
