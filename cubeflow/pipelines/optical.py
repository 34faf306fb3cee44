"""The default optical finder."""

import logging
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.model.flux import line_flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.ops.noise import measure_noise
from cubeflow.ops.optical.glare import without_stars
from cubeflow.ops.optical.measure import measure_lines
from cubeflow.ops.optical.search import find_lines
from cubeflow.pipelines.restore import optical_listed
from cubeflow.pipelines.result import Result
from cubeflow.pipelines.selfi import selfi
from cubeflow.pipelines.settings import Settings

log = logging.getLogger("cubeflow")


def search_optical(cube: xr.DataArray, data: xr.DataArray, settings: Settings, marks: Any = None) -> Result:
    """Search `data`, which is `cube` or a copy of it in memory."""
    geometry = Geometry.of(cube)
    if np.isnan(line_flux_scale(geometry, geometry.wavelength(0))):
        log.warning(
            "the unit is no flux density: fluxes are masked, and voxel_sum stands (--unit supplies it)"
        )
    if settings.method == "selfi":
        return selfi(cube, data, settings, marks)
    noise = measure_noise(data)
    for note in noise.notes:
        log.info(note)
    starless = without_stars(data, noise)
    peaks = find_lines(data, starless, threshold=settings.threshold, tile=settings.tile)
    tables = partial(measure_lines, data, peaks, starless)
    catalog, lines = optical_listed(tables, settings.min_reliability, marks)
    return Result(catalog, cube, noise, None, lines, peak_snr=peaks.meta["peak_snr"])
