"""Add simulated sources to an observed cube."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import as_cube, like
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.detection.probes import Light, Probes
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.probes import Lines
from cubeflow.radio.probes import Discs
from cubeflow.radio.simulate.population import Population

PROBES: dict[str, type[Probes]] = {"radio": Discs, "optical": Lines}


def add_sources(
    cube: Any,
    sources: Sequence[Mapping[str, Any]],
    *,
    seed: int = 0,
    population: Population | None = None,
    tile: Any = None,
) -> tuple[xr.DataArray, Table]:
    """Add simulated sources to a cube, lazily, through its own beam or seeing. Flagged voxels stay so.

    Parameters
    ----------
    cube : cube
    sources : list of dict
        As for `simulate_cube` or, for an optical cube, `simulate_field`. Each needs its `flux`.
    seed : int
        For what the dicts leave open.
    population : Population, optional
        For a radio cube; by default the variety of real galaxies.
    tile : (z, y, x), optional

    Returns
    -------
    cube : xarray.DataArray
    truth : astropy.table.Table
    """
    geometry = Geometry.of(own := as_cube(cube))
    if not all("flux" in source for source in sources):
        raise CubeflowError("each source needs a flux")
    light, truth = PROBES[geometry.domain].light_of(geometry, sources, seed, population)
    return like(cube, with_light(own, light, tile=tile)), truth


def with_light(cube: xr.DataArray, light: Light, tile: Any = None) -> xr.DataArray:
    """The cube plus the light, lazily."""
    return map_overlap(
        partial(_add_light, light, Geometry.of(cube).quantised), cube, with_origin=True, tile=tile
    )


def _add_light(light: Light, zero_is_data: bool, block: np.ndarray, origin: Triple) -> np.ndarray:
    for part, added in light(box := Box.of(origin, np.add(origin, block.shape))):
        values = block[part.within(box)]
        values += added if zero_is_data else added * (values != 0)
    return block
