"""The voxels that a search sees: a box of the cube, less those that are flagged."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import spelled
from cubeflow.core.sky_positions import column
from cubeflow.engine.overlap import map_overlap
from cubeflow.io.storage.location import Location
from cubeflow.run.region.areas import NOWHERE, blank, clipped, gaps
from cubeflow.run.region.ranges import are_ranges, area_of_ranges, extent_of
from cubeflow.run.region.shapes import area_of_shapes, beam_pixels

log = logging.getLogger("cubeflow")
# Along each side of what is searched. With less sky, a galaxy is taken for background and noise for sources.
LEAST_BEAMS = 32


class OutsideError(SettingError):
    """The region misses the cube. Among several cubes, that one is passed over."""


@dataclass(frozen=True)
class Selection:
    """A run keeps this, so that it does not depend on region files that may be edited later."""

    start: tuple[int, ...]  # (z, y, x) in the whole cube
    stop: tuple[int, ...]
    blanks: np.ndarray  # boxes, as in `areas`, counted from `start`
    wanted: np.ndarray | None = None  # if the box was widened: the region's own boxes, in the whole cube

    @classmethod
    def of(cls, cube: xr.DataArray, region: Any, flags: list[Any] | None, radius: Any) -> Self | None:
        """From the options of `find`. None if they leave the whole cube."""
        if region is None and not flags:
            return None
        box, blanks, wanted, geometry = Box.whole(cube.shape), [NOWHERE], None, Geometry.of(cube)
        if region is not None:
            if not len(inside := _area("region", region, cube, radius)):
                raise OutsideError(f"{_named('region', region)} misses {extent_of(geometry)}")
            bounds = Box.of(inside[:, 0].min(0), inside[:, 1].max(0))
            if (box := _with_context(bounds, geometry)) != bounds:
                wanted = inside
            elif len(inside) > 1:
                blanks.append(gaps(inside, box))
        for flag in flags or ():
            if not len(flagged := _area("flag", flag, cube, radius)):
                log.warning("%s flags nothing in %s", _named("flag", flag), extent_of(geometry))
            blanks.append(flagged := clipped(flagged, box))
            if (flagged == box).all((1, 2)).any():
                raise SettingError(f"{_named('flag', flag)} leaves nothing to search")
        return cls(*box, np.concatenate(blanks) - box.start, wanted)

    def holds(self, table: Table) -> np.ndarray:
        """Whether the centre of each row, in the whole cube's pixels, is in the region on the sky."""
        if self.wanted is None:
            return np.ones(len(table), bool)
        places = np.floor(np.column_stack([column(table, "y"), column(table, "x")]) + 0.5)
        first, stop = self.wanted[:, 0, 1:], self.wanted[:, 1, 1:]
        return np.array([((first <= place) & (place < stop)).all(1).any() for place in places], bool)

    @property
    def box(self) -> Box:
        return Box(self.start, self.stop)

    def applied_to(self, cube: xr.DataArray) -> xr.DataArray:
        """The whole cube, cut and blanked lazily."""
        part = as_cube(cube[self.box.slices])
        return map_overlap(blank, part, with_origin=True, boxes=self.blanks) if len(self.blanks) else part

    def cut(self, options: Any, shape: tuple[int, ...]) -> Any:
        """Options, with each bare array cut that goes voxel by voxel with the whole cube or a plane."""
        bare = {
            k: v for k, v in options.items() if isinstance(v, np.ndarray) and v.shape in (shape, shape[1:])
        }
        return options | {name: array[self.box.slices[-array.ndim :]] for name, array in bare.items()}


def _with_context(box: Box, geometry: Geometry) -> Box:
    """A small region's box, widened on the sky. Its channels stay, which may avoid interference."""
    least = np.nan_to_num(LEAST_BEAMS * beam_pixels(geometry))
    sides = np.maximum(box.shape, np.minimum([0, least, least], geometry.shape)).astype(int)
    start = np.clip(box.start - (sides - box.shape) // 2, 0, geometry.shape - sides)
    return Box.of(start, start + sides)


def _area(option: str, value: Any, cube: xr.DataArray, radius: Any) -> np.ndarray:
    try:
        if not isinstance(value, Location) and are_ranges(value):
            return area_of_ranges(value, Geometry.of(cube))
        return area_of_shapes(value, cube, radius)
    except CubeflowError as error:
        cause = str(error).removeprefix(f"{value}: ") if isinstance(value, Location) else error
        raise SettingError(f"{_named(option, value)}: {cause}") from None


def _named(option: str, value: Any) -> str:
    return f"{spelled(option)} {value}" if isinstance(value, str | dict | tuple) else spelled(option)
