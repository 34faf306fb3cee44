"""One template of the optical bank, as a cube."""

from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.cube import VARIANCE, as_cube, like
from cubeflow.core.numerics.jit import jit
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.cleaning.clean import normalize
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.cleaning.voxel_errors import flat
from cubeflow.optical.matched.line_bank import Scatter, shape_reach, shape_taps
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
        _weigh(flat(slab), gains[z:], flat(blank[z : z + _SLAB]))
        next(scatter.filters.apply(slab, planes[z : z + _SLAB], [slab]))
    sky = [slice(cut.start + at, cut.stop + at) for cut, at in zip(core[1:], origin[1:], strict=True)]
    result, total = np.empty(block[core].shape, "float32"), np.empty(block.shape[1:], "float32")
    for z, plane in enumerate(result, core[0].start):
        _sum_planes(flat(block), z, taps[planes[z]], flat(blank), total.reshape(-1))
        np.divide(total[core[1:]], scatter.local(planes[z], *sky, size=0), out=plane)
    return result


@jit
def _weigh(values: np.ndarray, gains: np.ndarray, blank: np.ndarray) -> None:
    """Multiply each `flat` plane by its gain. NaN becomes zero, and is marked in `blank`."""
    for z in range(len(values)):
        gain = gains[z]
        for i in range(values.shape[1]):
            blank[z, i] = values[z, i] != values[z, i]
        for i in range(values.shape[1]):
            values[z, i] = gain * values[z, i] if values[z, i] == values[z, i] else np.float32(0)


@jit
def _sum_planes(values: np.ndarray, z: int, taps: np.ndarray, blank: np.ndarray, total: np.ndarray) -> None:
    """Sum the `flat` planes around plane `z` under the `taps`; NaN where that plane is `blank`."""
    reach = len(taps) // 2
    for i in range(len(total)):
        total[i] = np.float32(np.nan) if blank[z, i] else np.float32(0)
    for k in range(max(z - reach, 0), min(z + reach + 1, len(values))):
        tap = taps[k - z + reach]
        for i in range(len(total)):
            total[i] += tap * values[k, i]
