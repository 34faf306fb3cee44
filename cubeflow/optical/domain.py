"""What shared code needs of an optical cube: see `Domain`."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.flux import line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import Voxels
from cubeflow.engine.stages import Stage
from cubeflow.optical.cleaning.clean import normalize
from cubeflow.optical.matched.line_filter import matched_filter
from cubeflow.optical.noise.estimate import measure_optical_noise
from cubeflow.optical.noise.model import OpticalNoise

__all__ = ["matched_filter", "noise_of", "normalize", "planned_noise", "prepared"]
log = logging.getLogger("cubeflow")


def prepared(cube: xr.DataArray, options: Any) -> xr.DataArray:
    """The cube itself, with a warning if it can give no fluxes."""
    geometry = Geometry.of(cube)
    if np.isnan(line_flux_scale(geometry, geometry.wavelength(0))):
        is_by_area = geometry.unit is not None and u.rad in geometry.unit.decompose().bases
        cause, remedy = ("the unit is no flux density", "--unit supplies it")
        if is_by_area and geometry.arcsec_per_pixel is None:
            cause, remedy = ("a pixel's area on the sky is not known", "--card CTYPE1=... supplies it")
        log.warning("%s: fluxes are masked, and voxel_sum stands (%s)", cause, remedy)
    return cube


def noise_of(cube: xr.DataArray, options: Any) -> OpticalNoise:
    """The noise model. What it assumes is logged."""
    noise = measure_optical_noise(cube, Geometry.of(cube))
    for note in noise.notes:
        log.info(note)
    return noise


def planned_noise(cube: xr.DataArray, voxels: Voxels, options: Any) -> dict[str, Stage | None]:
    """None can be planned, since their halos follow from the measured seeing."""
    return {}
