"""From a user's list to a table of fluxes."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag
from cubeflow.core.column_names import columns_of, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.detection.photometry import Photometry, first_known, if_positive
from cubeflow.detection.stacking import Spectrum
from cubeflow.io.tables.positions import KMS, locate_sources
from cubeflow.optical.forced_photometry import ProfilePhotometry
from cubeflow.radio.forced_photometry import AperturePhotometry

log = logging.getLogger("cubeflow")
MOST_ROWS = 1_000_000
PHOTOMETRY: dict[str, type[Photometry]] = {"radio": AperturePhotometry, "optical": ProfilePhotometry}
_WIDEST_KMS = 30_000
_BOX = ("x_min", "x_max", "y_min", "y_max")
_ANGLES, _WIDTHS = ("radius", "size", "hi_size", "major"), ("width", "w20", "w50")
_W20_BEYOND_W50 = 30.0  # km/s, as in a typical galaxy


def read_list(table: Table, geometry: Geometry, line: str | None, **given: float | None) -> Table:
    """Each row's `x y z`, its sizes and widths or NaN, and any `id` and `name`. `given` values come first."""
    if len(table) > MOST_ROWS:
        raise CubeflowError(f"the list has {len(table):,} rows, and the most is {MOST_ROWS:,}")
    listed, columns = locate_sources(table, geometry, line), columns_of(table)
    for name in (*_ANGLES, *_WIDTHS):
        applies = name in columns and name in (*_WIDTHS, *PHOTOMETRY[geometry.domain].size_columns)
        applies &= name != "major" or "hi_size" in columns  # other catalogues mean other things by it
        listed[name] = np.full(len(table), given.get(name) or np.nan)
        if applies and not given.get(name):
            listed[name] = _sizes(columns[name], name, geometry, np.asarray(listed["z"]))
        if name in given and len(wrong := np.flatnonzero(listed[name] <= 0)):
            raise CubeflowError(f"the {name} of source {wrong[0] + 1} must be positive, or left empty")
    listed["w20"] = first_known(
        if_positive(listed, "w20"), if_positive(listed, "w50") + _W20_BEYOND_W50, np.nan
    )
    listed["extent"] = _extent(columns, len(table))
    if (np.fmax(listed["width"], listed["w20"]) > _WIDEST_KMS).any():
        raise CubeflowError(f"a width must be below {_WIDEST_KMS:,} km/s: is it in another unit?")
    if geometry.arcsec_per_pixel is None and np.isfinite([listed["radius"], listed["hi_size"]]).any():
        raise CubeflowError("the cube has no sky coordinates, so a size in arcsec cannot be used")
    _check_overlap(listed, geometry)
    for name in {"id", "name"} & set(columns):
        listed[name] = columns[name]
    return listed


def _extent(columns: dict[str, Any], rows: int) -> np.ndarray:
    """Half the longer side of each mask's box, in pixels, if the list is a finder's catalogue."""
    if not set(_BOX) <= set(columns):
        return np.full(rows, np.nan)
    left, right, bottom, top = (numbers_in(columns[name], name, u.pix, gaps=True) for name in _BOX)
    return (np.maximum(right - left, top - bottom) + 1) / 2


def _sizes(values: Any, name: str, geometry: Geometry, z: np.ndarray) -> np.ndarray:
    """In arcsec or km/s. A width may be in Hz, Å or channels, as SoFiA's is."""
    unit, factor = KMS if name in _WIDTHS else u.arcsec, np.ones(len(z))
    if name in _WIDTHS and values.unit is not None and len(z):
        if values.unit.is_equivalent(u.Hz):
            unit, factor = u.Hz, C_KMS / geometry.frequency(z)
        elif values.unit.is_equivalent(u.AA):
            unit, factor = u.m, geometry.frequency(z) / 1000
        elif values.unit in (u.pix, u.chan):
            unit, factor = values.unit, abs(geometry.channel_kms(z))
    return factor * numbers_in(values, name, unit, gaps=True)


def _check_overlap(listed: Table, geometry: Geometry) -> None:
    z, y, x = (
        abs(listed[axis] - (n - 1) / 2) <= n / 2 for axis, n in zip("zyx", geometry.shape, strict=True)
    )
    inside, total = (x & y & z).sum(), len(listed)
    where = f"{total - (x & y).sum()} are off the field and {total - z.sum()} outside the band, or have a gap"
    if total and not inside:
        raise CubeflowError(
            f"none of the {total} sources lies within the cube: {where}. A heading can give a unit, as in "
            "'ra [h]', 'velocity [m/s]' or 'wavelength [nm]'"
        )
    if inside < total:
        log.warning("%d of %d sources are not measured: %s", total - inside, total, where)


def measure_list(photometry: Photometry, listed: Table, widths: float) -> tuple[Table, dict[int, Spectrum]]:
    """A row for each of `read_list`'s, and by row the spectra, which span `widths` typical windows."""
    geometry, places = photometry.geometry, np.column_stack([column(listed, axis) for axis in "zyx"])
    inside = np.flatnonzero(((places >= -0.5) & (places < np.subtract(geometry.shape, 0.5))).all(1))
    window = 1.2 * if_positive(listed, "w20") + 2 * geometry.typical_channel_kms
    stated = first_known(column(listed, "width"), window, np.nan)
    sizes = np.c_[photometry.sizes(listed), np.nan_to_num(stated, nan=photometry.default_width_kms)]
    free = np.isnan([np.fmax.reduce([column(listed, name) for name in (*_ANGLES, "extent")]), stated]).T
    span = widths * np.median(sizes[:, 1]) if len(listed) else 0
    spectra: dict[int, Spectrum] = {}
    sums = np.tile([[np.nan], [np.nan], [0], [0]], len(listed))

    def measure(rows: np.ndarray) -> None:
        found, sums[:, rows] = photometry.window_sums(places[rows], sizes[rows, 0], sizes[rows, 1], span)
        spectra.update(zip(rows.tolist(), found, strict=True))

    measure(inside)
    flux, error, coverage, flag = sums
    # Only bright sources grow, so weights from the grown apertures would make a stack too faint.
    weight = (np.nanmax(error, initial=0) / error) ** 2
    first, (sizes, blended) = sizes, photometry.grown(places, sizes, free, flux, error)
    if len(grown := np.flatnonzero((sizes != first).any(1))):
        measure(grown)
    measured = {photometry.size_columns[0]: sizes[:, 0] * (u.arcsec if geometry.wcs.has_celestial else u.pix)}
    measured |= {"width": sizes[:, 1] * KMS, "flux": flux, "flux_err": error, "coverage": coverage}
    measured["flag"] = flag.astype(int) | Flag.BLENDED * blended
    return photometry.catalog(listed, measured | ({"weight": weight} if widths else {})), spectra
