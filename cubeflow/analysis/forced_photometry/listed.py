"""From a user's list or mask to a table of fluxes."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Column, Table

from cubeflow.analysis.forced_photometry.limits import masked
from cubeflow.core.column_names import columns_of, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import LINE_FLUX, flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.filters import fwhm_axes
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.detection.stacking import Spectrum, sum_window
from cubeflow.io.tables.positions import KMS, as_table, locate_sources
from cubeflow.optical.measure.line_sums import plane_fluxes, profile_spectra, spectral_lags, sum_line_masks
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.radio.measure.apertures import aperture_spectra
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.measure.table import build_catalog

log = logging.getLogger("cubeflow")
MOST_ROWS = 1_000_000
_WIDTH_KMS, _LINE_KMS = 300.0, 600.0
_WIDEST_KMS = 30_000
_BOX = ("x_min", "x_max", "y_min", "y_max")
_ANGLES, _WIDTHS = ("radius", "size", "hi_size", "major"), ("width", "w20", "w50")
_W20_BEYOND_W50 = 30.0  # km/s, as in a typical galaxy


def read_list(source: Any, geometry: Geometry, line: str | None, **given: float | None) -> Table:
    """Each row's `x y z`, its sizes and widths or NaN, and any `id` and `name`. `given` values come first."""
    try:
        table = as_table(source)
        if len(table) > MOST_ROWS:
            raise CubeflowError(f"the list has {len(table):,} rows, and the most is {MOST_ROWS:,}")
        listed, columns = locate_sources(table, geometry, line), columns_of(table)
        for name in (*_ANGLES, *_WIDTHS):
            applies = name in columns and (name in _WIDTHS or (name == "size") == geometry.is_optical)
            applies &= name != "major" or "hi_size" in columns  # other catalogues mean other things by it
            listed[name] = np.full(len(table), given.get(name) or np.nan)
            if applies and not given.get(name):
                listed[name] = _sizes(columns[name], name, geometry, np.asarray(listed["z"]))
            if name in given and len(wrong := np.flatnonzero(listed[name] <= 0)):
                raise CubeflowError(f"the {name} of source {wrong[0] + 1} must be positive, or left empty")
        listed["w20"] = _first(_positive(listed, "w20"), _positive(listed, "w50") + _W20_BEYOND_W50, np.nan)
        listed["extent"] = _extent(columns, len(table))
        if (np.fmax(listed["width"], listed["w20"]) > _WIDEST_KMS).any():
            raise CubeflowError(f"a width must be below {_WIDEST_KMS:,} km/s: is it in another unit?")
        if geometry.arcsec_per_pixel is None and np.isfinite([listed["radius"], listed["hi_size"]]).any():
            raise CubeflowError("the cube has no sky coordinates, so a size in arcsec cannot be used")
        _check_overlap(listed, geometry)
    except CubeflowError as error:
        raise error.about(source) from None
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


def measure_list(
    cube: xr.DataArray, listed: Table, noise: Any, widths: float
) -> tuple[Table, dict[int, Spectrum]]:
    """A row for each of `read_list`'s, and by row the spectra, which span `widths` typical windows."""
    geometry, places = Geometry.of(cube), np.column_stack([column(listed, axis) for axis in "zyx"])
    inside = np.flatnonzero(((places >= -0.5) & (places < np.subtract(cube.shape, 0.5))).all(1))
    usual = _LINE_KMS if geometry.is_optical else _WIDTH_KMS
    width = _first(
        column(listed, "width"), 1.2 * _positive(listed, "w20") + 2 * geometry.typical_channel_kms, usual
    )
    steps = np.nan_to_num(abs(geometry.channel_kms(places[inside, 0])), nan=geometry.typical_channel_kms)
    half = width[inside] / steps / 2
    reach = np.maximum(half, widths * np.median(width) / steps / 2 if len(width) else 0) + 0.5
    if geometry.is_optical:
        name, pixel, seeing = "size", noise.sampling.pixel, noise.moffat(len(cube) // 2)[0]
        size = np.fmax(column(listed, "size"), seeing * pixel)
        spectra, flags = profile_spectra(cube, noise, places[inside], size[inside] / pixel, reach)
    else:
        pixel = 1 if geometry.arcsec_per_pixel is None else np.linalg.norm(geometry.arcsec_per_pixel, 2)
        name, beam = "radius", pixel * fwhm_axes(noise.beam_covariance)[1]
        boxed = np.fmax(pixel * column(listed, "extent"), beam)
        # A diffuse disc reaches far beyond its `hi_size`, which is where it falls to 1 M☉/pc².
        disc = np.maximum(0.7 * _positive(listed, "hi_size"), np.nan_to_num(column(listed, "major")))
        size = _first(column(listed, "radius"), np.hypot(beam, disc), boxed)
        spectra, flags = aperture_spectra(cube, noise, places[inside], size[inside], reach)
    sums, lags = np.tile([np.nan, np.nan, 0, 0], (len(listed), 1)), correlation_of(noise)
    for at, spectrum, channels, flag in zip(inside, spectra, half, flags, strict=True):
        *values, more = sum_window(spectrum, places[at, 0], channels, lags)
        sums[at] = *values, flag | more
    table = _places(listed, geometry)
    table[name], table["width"] = size * (u.arcsec if geometry.wcs.has_celestial else u.pix), width * KMS
    table["flux"], table["flux_err"], table["coverage"], table["flag"] = *sums.T[:3], sums[:, 3].astype(int)
    return _with_unit(table, geometry, noise), dict(zip(inside.tolist(), spectra, strict=True))


def correlation_of(noise: Any) -> np.ndarray:
    """Along the spectrum, by lag."""
    return spectral_lags(noise) if isinstance(noise, OpticalNoise) else noise.spectral_correlation


def _with_unit(table: Table, geometry: Geometry, noise: Any) -> Table:
    if geometry.is_optical:
        unit = None if plane_fluxes(geometry, noise) is None else LINE_FLUX
    else:
        unit = getattr(flux_scale(geometry), "unit", None)
    table["flux"].unit = table["flux_err"].unit = unit or geometry.unit
    if unit is None:
        table.rename_columns(["flux", "flux_err"], ["voxel_sum", "voxel_sum_err"])
    return masked(table)


def _positive(listed: Table, name: str) -> np.ndarray:
    return np.where(column(listed, name) > 0, column(listed, name), np.nan)


def _first(given: Any, derived: Any, default: Any) -> np.ndarray:
    return np.where(np.isnan(given), np.where(np.isnan(derived), default, derived), given)


def _places(listed: Table, geometry: Geometry) -> Table:
    table = Table({"id": listed["id"] if "id" in listed.colnames else np.arange(1, len(listed) + 1)})
    table.update({name: listed[name] for name in ("name", *"xyz") if name in listed.colnames})
    table.meta.update(build_catalog([], listed[:0], geometry, None).meta)
    x, y, z = (np.append(listed[axis], 0) for axis in "xyz")  # wcslib takes no empty array
    if geometry.wcs.has_celestial:
        lon, lat = geometry.wcs.celestial.wcs_pix2world(x, y, 0)
        names = {"RA": ("ra", "dec"), "GLON": ("l", "b")}.get(geometry.wcs.wcs.lngtyp.strip(), ("lon", "lat"))
        table[names[0]], table[names[1]] = lon[:-1] % 360 * u.deg, lat[:-1] * u.deg
    if geometry.is_optical:
        table["wavelength"] = geometry.wavelength(z)[:-1] * u.AA
    else:
        table["freq"] = geometry.frequency(z)[:-1] * u.Hz
        table["velocity"] = C_KMS * (1 / geometry.frequency_ratio(z)[:-1] - 1) * KMS
    return table


def measure_masks(cube: xr.DataArray, masks: Masks, noise: Any) -> Table:
    """The catalogue of `find`, less what only a search gives, with the mask's labels for `id`."""
    if (geometry := Geometry.of(cube)).is_optical:
        sums = sum_line_masks(cube, masks, noise)
        sums["id"] = masks.peaks["id"]
        table = _places(sums, geometry)
        table.update(sums["flux", "flux_err", "flag", "n_voxels"])
        return _with_unit(table, geometry, noise)
    catalog = measure_sources(cube, masks, noise)
    catalog["id"] = Column(masks.peaks["id"], description="The source's value in the mask")
    blank = catalog["voxel_sum_err"] == 0
    for name in ("flux", "flux_err", "voxel_sum", "voxel_sum_err"):
        catalog[name].mask |= np.ma.filled(blank, True)
    searched = ("snr", "reliability", "measured_by", "flux_mask", "flux_net")
    return catalog[[name for name in catalog.colnames if not name.startswith(searched)]]
