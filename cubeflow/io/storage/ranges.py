"""Parts of C-ordered arrays, as ranges of bytes."""

import math
from collections.abc import Sequence

import numpy as np

from cubeflow.io.storage.location import Location

IN_FLIGHT = 16  # requests to a server, for each task
_GAP_BYTES = 2**19  # fetching this much takes about as long as another request
_REQUEST_BYTES = 2**22


def strides_of(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """In bytes."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def byte_range(slices: Sequence[slice], strides: Sequence[int]) -> tuple[int, int]:
    """From the first byte of a part to just past its last."""
    first = sum(cut.start * stride for cut, stride in zip(slices, strides, strict=True))
    last = sum((cut.stop - 1) * stride for cut, stride in zip(slices, strides, strict=True))
    return first, last + strides[-1]


def mapped(
    file: Location, offset: int, dtype: np.dtype, shape: Sequence[int], index: Sequence[int | slice]
) -> np.ndarray:
    """`array[index]`, of an array in a file on a disk. Only the bytes that it spans are mapped."""
    strides, cuts = strides_of(shape, dtype.itemsize), _slices(index)
    start, stop = byte_range(cuts, strides)
    try:
        data = np.memmap(file.url, "u1", "r", offset + start, stop - start)
    except ValueError:
        raise EOFError("it is truncated") from None
    block = np.ndarray([cut.stop - cut.start for cut in cuts], dtype, data, 0, strides)
    return block[tuple(slice(None) if isinstance(cut, slice) else 0 for cut in index)]


def _slices(index: Sequence[int | slice]) -> list[slice]:
    return [cut if isinstance(cut, slice) else slice(cut, cut + 1) for cut in index]


def fetch(
    file: Location, offset: int, dtype: np.dtype, shape: Sequence[int], index: Sequence[int | slice]
) -> np.ndarray:
    """`array[index]`, of an array in a file on a server. Planes that lie close share a request."""
    cuts = _slices(index)
    axes = [axis for axis, cut in enumerate(index) if isinstance(cut, slice)]
    strides, outer = strides_of(shape, dtype.itemsize), cuts[axes[0]]
    block = np.empty([cuts[axis].stop - cuts[axis].start for axis in axes], dtype)

    def request(planes: int, first: int) -> tuple[str, int, int]:
        cuts[axes[0]] = slice(outer.start + first, min(outer.start + first + planes, outer.stop))
        start, stop = byte_range(cuts, strides)
        return "", offset + start, offset + stop

    _, start, stop = request(1, 0)
    is_close = strides[axes[0]] - (stop - start) < _GAP_BYTES
    planes = max(_REQUEST_BYTES // strides[axes[0]], 1) if is_close else 1
    for batch in range(0, len(block), planes * IN_FLIGHT):
        firsts = range(batch, len(block), planes)[:IN_FLIGHT]
        for first, data in zip(firsts, file.read_ranges([request(planes, at) for at in firsts]), strict=True):
            part = block[first : first + planes]
            part[...] = np.ndarray(part.shape, dtype, data, 0, [strides[axis] for axis in axes])
    return block
