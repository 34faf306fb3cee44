"""One template of the optical bank, as a cube."""

from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.cube import VARIANCE, as_cube, like
from cubeflow.engine.overlap import map_overlap
from cubeflow.optical.cleaning.clean import normalize
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.matched.line_bank import Scatter, shape_reach, shape_taps
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.line_profiles import PLAIN, correlate_spectra


def matched_filter(cube: Any, noise: OpticalNoise, size: float, width: float, tile: Any) -> xr.DataArray:
    """`cubeflow.matched_filter` for an optical cube."""
    scatter, reach = Scatter.of(noise, [size]), shape_reach(noise, width, PLAIN)
    terms: dict[str, Any] = {"scatter": scatter, "taps": shape_taps(noise, width, PLAIN, reach)}
    normalized = normalize(as_cube(cube), noise)
    gains = (plane_weights(noise) / noise.excess).astype("float32")
    halo = (reach, scatter.filters.reach, scatter.filters.reach)
    result = map_overlap(
        _matched_filter, normalized, halo=halo, with_origin=True, tile=tile, gains=gains, **terms
    )
    return like(cube, result).drop_vars(VARIANCE, errors="ignore")


def _matched_filter(
    block: np.ndarray,
    scatter: Scatter,
    taps: np.ndarray,
    gains: np.ndarray,
    origin: tuple[int, ...],
) -> np.ndarray:
    z, y, x = (np.arange(start, start + size) for start, size in zip(origin, block.shape, strict=True))
    blank = np.isnan(block)
    block *= (gains[z] / scatter.sigma[0, z]).astype("float32")[:, None, None]
    block[blank] = 0
    result = correlate_spectra(next(scatter.filters.apply(block, z)), taps[z])
    rows, columns = slice(y[0], y[-1] + 1), slice(x[0], x[-1] + 1)
    for plane, at in zip(result, z, strict=True):
        plane /= scatter.local(at, rows, columns, size=0)
    result[blank] = np.nan
    return result
