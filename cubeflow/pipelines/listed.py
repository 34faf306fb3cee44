"""From a user's list or mask to a table of fluxes, limits and their mean."""

import logging
from collections.abc import Sequence
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Column, MaskedColumn, Table, hstack

from cubeflow.io.positions import KMS, as_table, locate_sources
from cubeflow.model.axis import unit_label
from cubeflow.model.columns import columns_of, numbers_in
from cubeflow.model.errors import CubeflowError
from cubeflow.model.flux import flux_scale
from cubeflow.model.geometry import Geometry
from cubeflow.model.masks import Masks
from cubeflow.model.quantities import C_KMS
from cubeflow.model.sky import column
from cubeflow.ops.apertures import measure_apertures
from cubeflow.ops.catalog import build_catalog
from cubeflow.ops.mass import hi_mass
from cubeflow.ops.measure import measure_sources
from cubeflow.ops.stacking import Spectrum, stack_spectra, weighted_mean

log = logging.getLogger("cubeflow")
MOST_ROWS = 1_000_000
_WIDTH_KMS = 300.0
_WIDEST_KMS = 30_000
_STACK_COVERAGE = 0.9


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
    if geometry.arcsec_per_pixel is None and np.isfinite(listed["radius"]).any():
        raise CubeflowError("the cube has no sky coordinates, so a radius in arcsec cannot be used")
    radius = _first(listed["radius"], np.hypot(beam, 0.7 * np.maximum(listed["hi_size"], 0)), beam)
    w20 = np.where(listed["w20"] > 0, listed["w20"], np.nan)
    width = _first(listed["width"], 1.2 * w20 + 2 * geometry.typical_channel_kms, _WIDTH_KMS)
    sums, spectra = measure_apertures(
        cube, noise, listed, radius, width, widths * np.median(width) if len(width) else 0
    )
    if flux_scale(geometry) is None:
        sums.rename_columns(["flux", "flux_err"], ["voxel_sum", "voxel_sum_err"])
    sizes = Table({"radius": radius * u.arcsec, "width": width * KMS})
    if geometry.arcsec_per_pixel is None:
        sizes["radius"].unit = u.pix
    return _masked(hstack([_places(listed, geometry), sizes, sums])), spectra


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


def _masked(table: Table) -> Table:
    for name in table.colnames:
        if table[name].dtype.kind == "f":
            table[name] = MaskedColumn(table[name], mask=~np.isfinite(column(table, name)))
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


def _total(catalog: Table) -> str:
    """The column that holds the sums."""
    has_flux = "flux" in catalog.colnames and ("voxel_sum" not in catalog.colnames or catalog["flux"].count())
    return "flux" if has_flux else "voxel_sum"


def _limit(value: Any, error: Any, sigma: float) -> Any:
    return np.where(value < sigma * error, np.maximum(value, 0) + sigma * error, np.nan)


def add_limits(catalog: Table, sigma: float) -> None:
    """Add `snr`, `detected`, and an upper limit for what is not."""
    name = _total(catalog)
    value, error = (column(catalog, key) for key in (name, f"{name}_err"))
    at = catalog.colnames.index(f"{name}_err") + 1
    limit = Column(_limit(value, error, sigma), unit=catalog[name].unit)
    catalog.add_columns(
        [limit, value / error, value >= sigma * error], [at] * 3, [f"{name}_limit", "snr", "detected"]
    )
    for per_flux, unit in _masses(catalog).values():
        if "hi_mass" not in catalog.colnames:
            catalog["hi_mass"], catalog["hi_mass_err"] = per_flux * value * unit, per_flux * error * unit
        catalog["hi_mass_limit"] = per_flux * limit.data * unit
    _masked(catalog)


def _masses(catalog: Table) -> dict[str, tuple[np.ndarray, u.UnitBase]]:
    """Each row's HI mass for a unit of flux; NaN if it has none."""
    if not {"flux", "velocity"} <= set(catalog.colnames):
        return {}
    unit = Table(
        {"velocity": catalog["velocity"], "flux": np.ones(len(catalog)) * catalog["flux"].unit},
        meta=catalog.meta,
    )
    return {"hi_mass": (column(hi_mass(unit), "hi_mass"), u.solMass)}


def stack_list(
    catalog: Table, spectra: Sequence[Any], geometry: Geometry, noise: Any, widths: float, sigma: float
) -> tuple[Table, Table]:
    """The mean spectrum and the means, weighted by the inverse variance of each flux."""
    name, used = _total(catalog), np.flatnonzero(catalog["coverage"] >= _STACK_COVERAGE)
    if not len(used):
        raise CubeflowError(
            f"there is nothing to stack: no source has data in {_STACK_COVERAGE:.0%} of its window"
        )
    rows = catalog[used]
    z, weights = np.array(rows["z"]), (np.array(rows[f"{name}_err"]) / rows[f"{name}_err"].min()) ** -2
    steps = np.nan_to_num(geometry.channel_kms(z), nan=geometry.typical_channel_kms)
    step = np.median(abs(steps))
    half = min(max(int(widths * np.ma.median(catalog["width"]) / step / 2) - 1, 1), geometry.shape[0])
    edges = step * (np.arange(-half, half + 2) - 0.5)
    flux, noisy, count = stack_spectra(
        [spectra[at] for at in used.tolist()], z, steps, weights, edges, noise.spectral_correlation
    )
    stack = Table(
        {"velocity": (edges[1:] - step / 2) * KMS, name: flux, f"{name}_err": noisy, "sources": count}
    )
    stack[name].unit = stack[f"{name}_err"].unit = catalog[name].unit
    stack.meta["window_kms"] = float(np.ma.median(rows["width"]))
    means = []
    for key, (per_flux, unit) in {name: (np.ones(len(rows)), catalog[name].unit), **_masses(rows)}.items():
        if (known := np.isfinite(per_flux)).any():
            values, errors = (np.array(rows[each])[known] * per_flux[known] for each in (name, f"{name}_err"))
            mean, error, scatter = weighted_mean(values, errors, weights[known])
            means.append(
                (
                    key,
                    unit_label(unit),
                    known.sum(),
                    mean,
                    error,
                    scatter,
                    float(_limit(mean, error, sigma)),
                )
            )
    names = ["quantity", "unit", "sources", "mean", "error", "scatter_error", "limit"]
    return _masked(stack), _masked(Table(rows=means, names=names))
