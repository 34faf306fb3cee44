"""One template of the bank, as a cube."""

from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import boxcar, correlate
from cubeflow.detection.sky_filters import single_filter
from cubeflow.engine.overlap import map_overlap
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.normalize import normalize


def matched_filter(cube: Any, noise: Noise, size: float, width: float, tile: Any) -> xr.DataArray:
    """`cubeflow.matched_filter` for a radio cube."""
    normalized, grid = normalize(cube, noise), Grid.of(noise, (1, 1, 1))
    channels = int(np.clip(round(width / Geometry.of(cube).typical_channel_kms), 1, grid.shape[0]))
    rows, columns, sigma = single_filter(grid.covariance, grid.beam, size)
    gains = (grid.gains(channels, centred=True) / sigma).astype("float32")
    halo = (channels // 2, rows.shape[1] // 2, rows.shape[1] // 2)
    terms = {"rows": rows, "columns": columns, "channels": channels, "weights": grid.weights, "gains": gains}
    return map_overlap(_matched_filter, normalized, halo=halo, with_origin=True, tile=tile, **terms)


def _matched_filter(
    block: np.ndarray,
    rows: Any,
    columns: Any,
    channels: int,
    weights: Any,
    gains: Any,
    origin: tuple[int, ...],
) -> np.ndarray:
    blank = np.isnan(block)
    block *= weights[origin[0] : origin[0] + len(block), None, None]
    block[blank] = 0
    result = boxcar(correlate(block, rows, columns, out=block), channels, gains[origin[0] :])
    result[blank] = np.nan
    return result
