"""From a user's list or mask to a table of fluxes."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Column, Table, hstack

from cubeflow.io.positions import KMS, as_table, locate_sources
from cubeflow.model.columns import columns_of, numbers_in
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.model.masks import Masks
from cubeflow.model.quantities import C_KMS
from cubeflow.model.sky import column
from cubeflow.ops.apertures import measure_apertures
from cubeflow.ops.catalog import build_catalog
from cubeflow.ops.measure import measure_sources
from cubeflow.ops.stacking import Spectrum
from cubeflow.pipelines.limits import masked

log = logging.getLogger("cubeflow")
MOST_ROWS = 1_000_000
_WIDTH_KMS = 300.0
_WIDEST_KMS = 30_000


def read_list(
    source: Any, geometry: Geometry, line: str | None, radius: float | None, width: float | None
) -> Table:
    """Each row's `x y z radius width`, NaN where it leaves them open, and any `id` and `name`."""
    try:
        table = as_table(source)
        if len(table) > MOST_ROWS:
            raise CubeflowError(f"the list has {len(table):,} rows, and the most is {MOST_ROWS:,}")
        listed, columns = locate_sources(table, geometry, line), columns_of(table)
        for name, unit in {"radius": u.arcsec, "hi_size": u.arcsec, "width": KMS, "w20": KMS}.items():
            listed[name] = (
                numbers_in(columns[name], name, unit, gaps=True)
                if name in columns
                else np.full(len(table), np.nan)
            )
            if name in ("radius", "width") and len(wrong := np.flatnonzero(listed[name] <= 0)):
                raise CubeflowError(f"the {name} of source {wrong[0] + 1} must be positive, or left empty")
        for name, value in {"radius": radius, "width": width}.items():
            if value is not None:
                listed[name][:] = value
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
) -> tuple[Table, list[Spectrum | None]]:
    """A row for each of `read_list`'s, and its spectrum over `widths` typical windows."""
    geometry = Geometry.of(cube)
    pixel = 1 if geometry.arcsec_per_pixel is None else np.linalg.norm(geometry.arcsec_per_pixel, 2)
    beam = pixel * np.sqrt(8 * np.log(2) * np.linalg.eigvalsh(noise.beam_covariance)[1])
    size, w20 = (
        np.where(column(listed, name) > 0, column(listed, name), np.nan) for name in ("hi_size", "w20")
    )
    radius = _first(column(listed, "radius"), np.hypot(beam, 0.7 * size), beam)
    width = _first(column(listed, "width"), 1.2 * w20 + 2 * geometry.typical_channel_kms, _WIDTH_KMS)
    sums, spectra = measure_apertures(
        cube, noise, listed, radius, width, widths * np.median(width) if len(width) else 0
    )
    if flux_scale(geometry) is None:
        sums.rename_columns(["flux", "flux_err"], ["voxel_sum", "voxel_sum_err"])
    sizes = Table({"radius": radius * u.arcsec, "width": width * KMS})
    if geometry.arcsec_per_pixel is None:
        sizes["radius"].unit = u.pix
    return masked(hstack([_places(listed, geometry), sizes, sums])), spectra


def _first(given: Any, derived: Any, default: float) -> np.ndarray:
    return np.where(np.isnan(given), np.nan_to_num(np.asarray(derived), nan=default), given)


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
    catalog = measure_sources(cube, masks, noise)
    catalog["id"] = Column(masks.peaks["id"], description="The source's value in the mask")
    blank = catalog["voxel_sum_err"] == 0
    for name in ("flux", "flux_err", "voxel_sum", "voxel_sum_err"):
        catalog[name].mask |= np.ma.filled(blank, True)
    searched = ("snr", "reliability", "measured_by", "flux_mask", "flux_net")
    return catalog[[name for name in catalog.colnames if not name.startswith(searched)]]
