"""The default optical finder."""

import logging
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.flux import line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.search import find_lines
from cubeflow.optical.measure.objects import measure_lines
from cubeflow.optical.selfi.finder import selfi
from cubeflow.radio.noise.estimate import measure_noise
from cubeflow.run.restore import optical_listed
from cubeflow.run.result import Result
from cubeflow.run.settings import Settings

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
