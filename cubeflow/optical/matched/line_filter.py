"""One template of the optical bank, as a cube."""

from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.cube import VARIANCE, as_cube, like
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.cleaning.clean import normalize
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.cleaning.voxel_errors import flat
from cubeflow.optical.matched.line_bank import Scatter, shape_reach, shape_taps
from cubeflow.optical.matched.plane_sums import sum_planes, weigh_planes
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.line_profiles import PLAIN

_SLAB = 4  # planes that stay in the cache


def matched_filter(cube: Any, noise: OpticalNoise, size: float, width: float, tile: Any) -> xr.DataArray:
    """`cubeflow.matched_filter` for an optical cube."""
    scatter, reach = Scatter.of(noise, [size]), shape_reach(noise, width, PLAIN)
    terms: dict[str, Any] = {"scatter": scatter, "taps": shape_taps(noise, width, PLAIN, reach)}
    normalized = normalize(as_cube(cube), noise)
    gains = (plane_weights(noise) / noise.excess).astype("float32")
    halo = (reach, scatter.filters.reach, scatter.filters.reach)
    result = map_overlap(
        _matched_filter,
        normalized,
        halo=halo,
        with_origin=True,
        with_core=True,
        tile=tile,
        gains=gains,
        **terms,
    )
    return like(cube, result).drop_vars(VARIANCE, errors="ignore")


def _matched_filter(
    block: np.ndarray,
    scatter: Scatter,
    taps: np.ndarray,
    gains: np.ndarray,
    origin: tuple[int, ...],
    core: tuple[slice, ...],
) -> np.ndarray:
    planes, blank = origin[0] + np.arange(len(block)), np.empty(block.shape, bool)
    gains = (gains[planes] / scatter.sigma[0, planes]).astype("float32")
    for z in range(0, len(block), _SLAB):
        slab = block[z : z + _SLAB]
        weigh_planes(flat(slab), gains[z:], flat(blank[z : z + _SLAB]))
        next(scatter.filters.apply(slab, planes[z : z + _SLAB], [slab]))
    sum_planes(flat(block), core[0].start, core[0].stop, taps[planes], flat(blank))
    scatter.divide(block, Box.of(origin, np.add(origin, block.shape)))
    return block[core]
