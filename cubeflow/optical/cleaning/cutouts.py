"""Cut many small boxes from one pass over a cleaned cube.

On its own, a box needs hundreds of planes around it for its continuum. Thousands of boxes would read the
cube several times over.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.engine.graph import Voxels
from cubeflow.optical.cleaning.clean import cleaned
from cubeflow.optical.noise.model import OpticalNoise

_CELL = (640, 160, 320)  # the boxes that start in one share a task
_FEWEST_TASKS = 8  # so that the work on a small field is shared out too


@dataclass(frozen=True)
class Cutouts:
    """Stands in for the `Voxels` of the product "pair", for a function that reads its whole box once."""

    slabs: Voxels

    @classmethod
    def of(cls, cube: xr.DataArray, noise: OpticalNoise) -> Self:
        return cls(cleaned(cube, noise, "pair", in_slabs=True))

    @property
    def shape(self) -> Triple:
        return self.slabs.shape

    def map(self, label: str, function: Callable, boxes: Sequence[Box], items: Sequence[Any]) -> list[Any]:
        """As `Voxels.map`."""
        cell, cells = list(map(even, self.shape, _CELL)), defaultdict[Triple, list[int]](list)
        for at in sorted(range(len(boxes)), key=lambda at: boxes[at].start):
            cells[tuple(start // size for start, size in zip(boxes[at].start, cell, strict=True))].append(at)
        most = -(-len(boxes) // _FEWEST_TASKS)
        tasks = [rows[at : at + most] for rows in cells.values() for at in range(0, len(rows), most)]
        bounds = [reduce(Box.union, (boxes[at] for at in rows)) for rows in tasks]
        jobs = [[(at, boxes[at], items[at]) for at in rows] for rows in tasks]
        results = dict(chain.from_iterable(self.slabs.map(label, partial(_cut, function), bounds, jobs)))
        return [results[at] for at in range(len(boxes))]


def _cut(
    function: Callable, read: Any, bounds: Box, jobs: list[tuple[int, Box, Any]]
) -> list[tuple[int, Any]]:
    """The `jobs` come in the order of their first planes. Each is done as soon as its last plane is read."""
    results, filling, begun = [], dict[int, np.ndarray](), 0
    for slab in read(bounds):
        while begun < len(jobs) and jobs[begun][1].start[0] < slab.box.stop[0]:
            filling[begun], begun = np.empty((2, *jobs[begun][1].shape), "float32"), begun + 1
        for job, pair in list(filling.items()):
            at, box, item = jobs[job]
            part = box.clip(slab.box)
            source, target = part.within(slab.box), part.within(box)
            pair[0][target], pair[1][target] = slab.values[source], slab.inverse[source]
            if part.stop[0] == box.stop[0]:
                results.append((at, function(partial(_given, filling.pop(job)), box, item)))
    return results


def _given(pair: np.ndarray, _: Box) -> np.ndarray:
    return pair
