"""Move a window along the band, and filter each plane once as it enters."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.optical.cleaning.reader import Slab
from cubeflow.optical.cleaning.scratch import Scratch
from cubeflow.optical.matched.line_bank import LineBank

_STEP = 128  # planes by which a window moves; its halo is copied each time


class Window(NamedTuple):
    """Some planes of a tile, with their halo. The arrays hold until the window moves."""

    box: Box
    core: Box
    block: np.ndarray
    cubes: tuple[np.ndarray, ...]  # the block after each size's filter


def filtered_windows(
    bank: LineBank, scratch: Scratch, slabs: Iterable[Slab], box: Box, core: Box
) -> Iterator[Window]:
    """Cut a tile's `core` along the band. The `slabs` fill its `box`, which has the bank's halo."""
    (before, *_), (after, *_) = bank.halo
    depth = min(before + _STEP + after, box.shape[0])
    held = scratch.array(1 + len(bank.filters.cascade), depth, *box.shape[1:])
    first, filled, searched = box.start[0], 0, core.start[0]
    for slab in slabs:
        values = slab.values
        while len(values):
            new, values = np.split(values, [depth - filled])
            (block, *cubes), planes = (
                held[:, filled : filled + len(new)],
                first + filled + np.arange(len(new)),
            )
            block[:], filled = new, filled + len(new)
            list(bank.filters.apply(new, planes, cubes))
            is_last = first + filled == box.stop[0]
            if is_last or filled == depth:
                stop, (block, *cubes) = core.stop[0] if is_last else first + filled - after, held[:, :filled]
                yield Window(
                    box.planes(first, first + filled), core.planes(searched, stop), block, tuple(cubes)
                )
            if filled == depth and not is_last:
                for each in held:
                    each[: before + after] = each[_STEP:]
                first, filled, searched = first + _STEP, before + after, stop
