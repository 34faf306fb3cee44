"""The voxels that a search sees: a box of the cube, less those that are flagged."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import spelled
from cubeflow.engine.overlap import map_overlap
from cubeflow.io.storage.location import Location
from cubeflow.run.region.areas import NOWHERE, blank, clipped, gaps
from cubeflow.run.region.ranges import are_ranges, area_of_ranges, extent_of
from cubeflow.run.region.shapes import area_of_shapes

log = logging.getLogger("cubeflow")


class OutsideError(SettingError):
    """The region misses the cube. Among several cubes, that one is passed over."""


@dataclass(frozen=True)
class Selection:
    """A run keeps this, so that it does not depend on region files that may be edited later."""

    start: tuple[int, ...]  # (z, y, x) in the whole cube
    stop: tuple[int, ...]
    blanks: np.ndarray  # boxes, as in `areas`, counted from `start`

    @classmethod
    def of(cls, cube: xr.DataArray, region: Any, flags: list[Any] | None, radius: Any) -> Self | None:
        """From the options of `find`. None if they leave the whole cube."""
        if region is None and not flags:
            return None
        box, blanks = Box.whole(cube.shape), [NOWHERE]
        if region is not None:
            if not len(inside := _area("region", region, cube, radius)):
                raise OutsideError(f"{_named('region', region)} misses {extent_of(Geometry.of(cube))}")
            box = Box.of(inside[:, 0].min(0), inside[:, 1].max(0))
            blanks += [gaps(inside, box)] if len(inside) > 1 else []
        for flag in flags or ():
            if not len(flagged := _area("flag", flag, cube, radius)):
                log.warning("%s flags nothing in %s", _named("flag", flag), extent_of(Geometry.of(cube)))
            blanks.append(clipped(flagged, box))
        return cls(*box, np.concatenate(blanks) - box.start)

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
