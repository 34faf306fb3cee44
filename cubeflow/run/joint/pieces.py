"""Files that were cut from one cube are put together again, so that no cut bears on the catalogue."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import xarray as xr
from astropy.table import Column, Table
from scipy.sparse.csgraph import connected_components

from cubeflow.core.boxes import Box
from cubeflow.core.cube import DIMS, VARIANCE, variance_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_positions import column
from cubeflow.engine.graph import Voxels
from cubeflow.run.joint.pasting import Pasted, extended
from cubeflow.transforms.given_masks import placement

_LEAST_FILLED = 0.5  # of the pieces' bounds; a search spends as long on blanks as on data
_SAMPLE = (3, 128, 128)  # of an overlap; two observations differ in every voxel


@dataclass(frozen=True)
class Pieces:
    """Cubes on one grid that touch, and hold the same values where they overlap."""

    cubes: dict[str, xr.DataArray]
    boxes: dict[str, Box]  # in the pixels of the first

    @property
    def bounds(self) -> Box:
        return reduce(Box.union, self.boxes.values())

    @property
    def starts(self) -> list[tuple[int, ...]]:
        """Of each piece in the whole."""
        return [tuple(np.subtract(box.start, self.bounds.start).tolist()) for box in self.boxes.values()]

    def whole(self) -> xr.DataArray:
        """The cube that they make, lazy. What none of them covers is blank."""
        cubes, beams = list(self.cubes.values()), np.zeros((self.bounds.shape[0], 3))
        for cube, start in zip(cubes, self.starts, strict=True):
            beams[start[0] : start[0] + len(cube)] = Geometry.of(cube).beams
        whole = extended(
            cubes[0], self.bounds, self._pasted(cubes), beams if np.ptp(beams, axis=0).max() > 0 else None
        )
        variances = [each for each in map(variance_of, cubes) if each is not None]
        if len(variances) == len(cubes):
            data = self._pasted(variances).lazy("paste", whole.data.chunksize)
            whole.coords[VARIANCE] = DIMS, data, variances[0].attrs
        return whole

    def _pasted(self, cubes: list[xr.DataArray]) -> Voxels:
        first, *others = voxels = [Voxels.of(cube.data) for cube in cubes]
        return first.then(Pasted([each.reader for each in voxels], self.starts, self.bounds.shape), *others)

    def seen_in(self, table: Table) -> Column:
        """For each row of a search of the whole, the pieces that its mask reaches."""
        first, last = (
            np.array(
                [
                    column(table, f"{axis}_{end}" if f"{axis}_{end}" in table.colnames else axis)
                    for axis in "zyx"
                ]
            ).T
            + self.bounds.start
            for end in ("min", "max")
        )
        names = np.array(list(self.boxes))
        inside = [
            ~((last < np.subtract(a, 0.5)) | (first > np.subtract(b, 0.5))).any(1)
            for a, b in self.boxes.values()
        ]
        return Column([" ".join(names[row]) for row in np.transpose(inside)], dtype=str)


def find_pieces(cubes: Mapping[str, xr.DataArray]) -> Iterator[Pieces]:
    """Each set of two or more that make one cube. This reads a sample of each overlap."""
    grids: dict[str, dict[str, Geometry]] = defaultdict(dict)
    for name, cube in cubes.items():
        if (geometry := Geometry.of(cube)).wcs.has_celestial and geometry.spectral_type:
            wcs = geometry.wcs.wcs
            shared = list(wcs.ctype), wcs.crval[:2].round(7), geometry.unit, geometry.rest_hz, geometry.seeing
            grids[str((*shared, geometry.beams is None))][name] = geometry
    for alike in grids.values():
        while len(alike) > 1:
            boxes = _on_grid_of_first(alike)
            alike = {name: geometry for name, geometry in alike.items() if name not in boxes}
            yield from _touching({name: cubes[name] for name in boxes}, boxes)


def _on_grid_of_first(geometries: dict[str, Geometry]) -> dict[str, Box]:
    (name, first), *others = geometries.items()
    boxes = {name: Box.whole(first.shape)}
    for name, geometry in others:
        with suppress(CubeflowError):
            start, direction = placement(first, geometry, tolerance=0.02)
            if direction > 0:
                boxes[name] = Box.of(start, start + geometry.shape)
    return boxes


def _touching(cubes: dict[str, xr.DataArray], boxes: dict[str, Box]) -> Iterator[Pieces]:
    names, places = np.array(list(boxes)), np.array(list(boxes.values()))
    overlaps = np.minimum(places[:, None, 1], places[:, 1]) - np.maximum(places[:, None, 0], places[:, 0])
    touch = (overlaps >= 0).all(2) & ((overlaps == 0).sum(2) < 2)
    _, labels = connected_components(touch)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        own = names[labels == label].tolist()
        origin = boxes[own[0]].start
        pieces = Pieces({n: cubes[n] for n in own}, {n: Box.of(*np.subtract(boxes[n], origin)) for n in own})
        is_filled = sum(box.size for box in pieces.boxes.values()) >= _LEAST_FILLED * pieces.bounds.size
        if (
            is_filled
            and _have_the_same_beams(pieces)
            and all(_agree(pieces, *pair) for pair in combinations(own, 2))
        ):
            yield pieces


def _have_the_same_beams(pieces: Pieces) -> bool:
    beams = np.full((pieces.bounds.shape[0], 3), np.nan)
    for cube, start in zip(pieces.cubes.values(), pieces.starts, strict=True):
        if (own := Geometry.of(cube).beams) is not None:
            known = beams[start[0] : start[0] + len(cube)]
            if (abs(known - own) > 1e-4 * abs(own)).any():
                return False
            known[:] = own
    return True


def _agree(pieces: Pieces, *names: str) -> bool:
    """Whether two hold the same values where they overlap."""
    one, other = (pieces.boxes[name] for name in names)
    if not (shared := one.clip(other)).size:
        return True
    steps = -(-np.array(shared.shape) // _SAMPLE)
    samples = [
        pieces.cubes[name].data[shared.within(pieces.boxes[name])][
            steps[0] // 2 :: steps[0], :: steps[1], :: steps[2]
        ]
        for name in names
    ]
    first, second = map(np.asarray, samples)
    known = (abs(first) > 0) & (abs(second) > 0)
    return bool(np.allclose(first[known], second[known], rtol=1e-4, atol=0))
