"""The positions at which to split a source, however they are given."""

import re
from typing import Any

import numpy as np
from astropy.table import Table
from scipy.spatial.distance import pdist

from cubeflow.core.column_names import columns_of
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, Z
from cubeflow.core.pixel_columns import shifted
from cubeflow.io.tables.positions import as_table, locate_sources
from cubeflow.run.region.ranges import point_of

_FORMS = "a position is X,Y or X,Y,Z in pixels, or is named, as in ra=12:02:12,dec=62:08:14"


def places_near(
    positions: Any, geometry: Geometry, start: tuple[int, ...], runs: np.ndarray, number: int
) -> np.ndarray:
    """Rows of (z, y, x) within the mask of source `number`, where z is NaN if it is not given.

    The cube begins at `start` in the whole one, whose pixels the user counts.
    """
    places, items = [], positions if isinstance(positions, list | tuple | np.ndarray) else [positions]
    for count, item in enumerate(items, 1):
        if (named := _named(item)) is None:  # a table may list the whole field
            places += [place for place in _listed(item, geometry, start) if _is_within(place, runs)]
        elif _is_within(place := point_of(named, geometry, start), runs):
            places.append(place)
        else:
            z, y, x = place + start
            where = f"x={x:.1f}, y={y:.1f}" + f", z={z:.1f}" * bool(np.isfinite(z))
            raise CubeflowError(
                f"position {count}, at {where}, is outside the mask of source {number}; {_FORMS}"
            )
    if len(places) < 2:
        raise CubeflowError(f"splitting needs two positions or more in the mask of source {number}")
    if pdist(np.nan_to_num(places)[:, int(np.isnan(places).any()) :]).min() < 0.5:
        raise CubeflowError("two of the positions are too close: give each its own pixel, or else a channel")
    return np.array(places)


def _named(item: Any) -> Any:
    """One position as `point_of` takes it; None for a table."""
    if isinstance(item, str) and re.fullmatch(r"[-+\d\s.,;:]+", item):
        item = re.split(r"[\s,;]+", item.strip())
    if isinstance(item, list | tuple | np.ndarray | int | float):
        if np.ndim(item) != 1 or np.size(item) not in (2, 3) or ":" in str(item):
            raise CubeflowError(f"{item} is not understood: {_FORMS}")
        return dict(zip("xyz", np.array(item), strict=False))
    if isinstance(item, dict):
        return None if any(map(np.ndim, item.values())) else item
    return item if isinstance(item, str) and "=" in item else None


def _listed(item: Any, geometry: Geometry, start: tuple[int, ...]) -> np.ndarray:
    if hasattr(item, "icrs"):
        item = Table({"ra": item.icrs.ra.ravel(), "dec": item.icrs.dec.ravel()})
    columns = columns_of(table := as_table(item))
    if {"x", "y"} <= set(columns):
        table = Table(
            {"z" if name == "channel" else name: each for name, each in columns.items()}, meta=table.meta
        )
        table = shifted(table, np.negative(start))
    located = locate_sources(table, geometry, spectral=False)
    return np.column_stack([located[axis] for axis in "zyx"])


def _is_within(place: np.ndarray, runs: np.ndarray) -> bool:
    """On the sky, and in the mask's channels. A disc's centre may lie in a gap between its horns."""
    z, y, x = np.floor(place + 0.5)
    on_sky = (runs[:, Y] == y) & (runs[:, LEFT] <= x) & (x < runs[:, RIGHT])
    return bool(on_sky.any() and not (z < runs[:, Z].min() or z > runs[:, Z].max()))
