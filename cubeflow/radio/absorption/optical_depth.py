"""Optical depths and column densities, from a line's depth and the continuum behind it."""

import os
from typing import Any

import numpy as np
from astropy.wcs import WCS, WCSSUB_CELESTIAL
from scipy import ndimage

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import parse_unit
from cubeflow.io.fits.reader import read_image
from cubeflow.radio.absorption.columns import SPIN_KELVIN

_COLUMN_DENSITY = 1.823e18  # HI atoms a cm², for 1 K of spin temperature and 1 km/s of optical depth
_OVERSHOOT = 0.2  # derived: the share by which a fitted Gaussian is deeper than a line with a flat bottom


def optical_depths(row: dict[str, Any], is_hi: bool) -> dict[str, float]:
    """From τ = -ln(1 - depth / continuum) in each channel. A line far deeper than its continuum has none."""
    transmitted = 1 - row["profile"] / row["continuum_level"]
    if not transmitted.min() > -2 * _OVERSHOOT or transmitted.max() > 1:
        return {"saturated": False}
    is_saturated, transmitted = transmitted.min() < _OVERSHOOT, transmitted.clip(_OVERSHOOT)
    tau, share = -np.log(transmitted), row["depth_err"] / row["depth"]
    errors = share * (1 / transmitted - 1)  # dτ for that change in depth
    values = {"tau": tau.max(), "tau_err": errors.max(), "saturated": is_saturated}
    values |= {"tau_integral": tau @ row["kms"], "tau_integral_err": errors @ row["kms"]}
    if is_hi:
        for end in ("", "_err"):
            values[f"column_density{end}"] = _COLUMN_DENSITY * SPIN_KELVIN * values[f"tau_integral{end}"]
    return values


def continuum_at(source: Any, geometry: Geometry, x: Any, y: Any) -> np.ndarray:
    """A continuum image's values at pixels of the cube, in the cube's unit; NaN outside the image."""
    if isinstance(source, str | os.PathLike):
        image, x, y = _placed(source, geometry, x, y)
    elif (image := np.asarray(source, float)).shape != geometry.shape[1:]:
        raise SettingError(
            f"continuum_image has shape {image.shape}, and a plane of the cube {geometry.shape[1:]}"
        )
    return ndimage.map_coordinates(np.nan_to_num(image), [y, x], order=3, cval=np.nan)


def _placed(path: Any, geometry: Geometry, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """A file's image in the cube's unit, and the cube's pixels on it."""
    if (found := read_image(path)) is None:
        raise SettingError(f"continuum_image {path} is not a FITS file of one plane")
    image, header = found
    wcs = WCS(header, naxis=[WCSSUB_CELESTIAL], fix=False)
    if not (wcs.has_celestial and geometry.wcs.has_celestial):
        raise CubeflowError(f"continuum_image {path} and the cube both need sky coordinates")
    unit = parse_unit(str(header.get("BUNIT", "")))
    if unit is None or geometry.unit is None or not unit.is_equivalent(geometry.unit):
        raise CubeflowError(f"continuum_image {path} must be in a unit like the cube's, {geometry.unit}")
    if len(x):
        x, y = wcs.world_to_pixel(geometry.wcs.celestial.pixel_to_world(x, y))
    return image * unit.to(geometry.unit), x, y
