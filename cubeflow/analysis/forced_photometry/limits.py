"""Upper limits, HI masses and stacks, from fluxes that were measured whether or not anything was there."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import unit_label
from cubeflow.detection.photometry import masked
from cubeflow.detection.stacking import stack_spectra, weighted_mean
from cubeflow.io.tables.positions import KMS
from cubeflow.radio.measure.mass import hi_mass

STACK_WIDTHS = 5  # a stacked spectrum spans this many windows, so that its baseline shows
_STACK_COVERAGE = 0.9
_CONTROL_RADII = 3


def add_limits(catalog: Table, sigma: float) -> None:
    """Add `snr`, `detected`, and upper limits for what is not."""
    name = _flux_name(catalog)
    value, error = (column(catalog, key) for key in (name, f"{name}_err"))
    at, limit = catalog.colnames.index(f"{name}_err") + 1, _limit(value, error, sigma)
    added = {f"{name}_limit": Column(limit, unit=catalog[name].unit), "snr": value / error}
    added["detected"] = value >= sigma * error
    catalog.add_columns(list(added.values()), [at] * 3, list(added))
    if np.isfinite(per_flux := _mass_per_flux(catalog)).any():
        if "hi_mass" not in catalog.colnames:
            catalog["hi_mass"], catalog["hi_mass_err"] = per_flux * [value, error] * u.solMass
        catalog["hi_mass_limit"] = per_flux * limit * u.solMass
    masked(catalog)


def _flux_name(catalog: Table) -> str:
    """`flux`, or `voxel_sum` if the cube's unit gives no flux."""
    unknown = "flux" not in catalog.colnames or 0 == catalog["flux"].count() < len(catalog)
    return "voxel_sum" if unknown and "voxel_sum" in catalog.colnames else "flux"


def _limit(value: Any, error: Any, sigma: float) -> Any:
    return np.where(value < sigma * error, np.maximum(value, 0) + sigma * error, np.nan)


def _mass_per_flux(catalog: Table) -> np.ndarray:
    if not {"flux", "velocity"} <= set(catalog.colnames):
        return np.full(len(catalog), np.nan)
    unit_fluxes = catalog["velocity", "flux"]
    unit_fluxes["flux"] = np.ones(len(catalog)) * catalog["flux"].unit
    return column(hi_mass(unit_fluxes), "hi_mass")


def _stacked(catalog: Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows with enough data, and their weights."""
    used = np.flatnonzero(catalog["coverage"] >= _STACK_COVERAGE)
    return used, column(catalog, "weight")[used]


def displaced(catalog: Table, geometry: Geometry) -> Table:
    """The stacked rows, each moved a few radii across the sky, toward the inside of the field."""
    moved, matrix = catalog[_stacked(catalog)[0]], geometry.arcsec_per_pixel
    distance = (
        _CONTROL_RADII
        * np.fmax(column(moved, "radius"), column(moved, "size"))
        / (1 if matrix is None else np.linalg.norm(matrix, -2))
    )
    turn = 2.4 * np.arange(len(moved))  # the golden angle favours no direction
    for axis, size, step in zip(
        "yx", geometry.shape[1:], distance * [np.sin(turn), np.cos(turn)], strict=True
    ):
        moved[axis] += np.where(abs(moved[axis] + step - size / 2) < size / 2, step, -step)
    return moved


def mean_spectrum(
    catalog: Table, spectra: Mapping[int, Any], geometry: Geometry, correlation: np.ndarray
) -> Table:
    """Against rest-frame velocity, in bins of a typical channel."""
    name, (used, weights) = _flux_name(catalog), _stacked(catalog)
    if not len(used):
        raise CubeflowError(
            f"there is nothing to stack: no source has data in {_STACK_COVERAGE:.0%} of its window"
        )
    z, width = column(catalog, "z")[used], float(np.median(column(catalog, "width")[used]))
    steps = np.nan_to_num(geometry.channel_kms(z), nan=geometry.typical_channel_kms)
    step = np.median(abs(steps))
    half = min(max(int(STACK_WIDTHS * width / step / 2) - 1, 1), geometry.shape[0])
    edges = step * (np.arange(-half, half + 2) - 0.5)
    columns = stack_spectra([spectra[at] for at in used.tolist()], z, steps, weights, edges, correlation)
    names, unit = ["velocity", name, f"{name}_err", "sources"], catalog[name].unit
    stack = Table([edges[1:] - step / 2, *columns], names=names, units=[KMS, unit, unit, None])
    stack.meta["window_kms"] = width
    return masked(stack)


def means(catalog: Table, control: Table, sigma: float) -> Table:
    """A row for the mean flux, for the mean HI mass, and for the mean flux at the `displaced` positions."""
    name, rows = _flux_name(catalog), []
    unit = catalog[name].unit
    for key, table, scale, its_unit in (
        (name, catalog, np.ones(len(catalog)), unit),
        ("hi_mass", catalog, _mass_per_flux(catalog), u.solMass),
        ("control", control, np.ones(len(control)), unit),
    ):
        used, weights = _stacked(table)
        if (known := np.isfinite(scale[used])).any():
            values, errors = ((scale * column(table, each))[used[known]] for each in (name, f"{name}_err"))
            mean, error, scatter = weighted_mean(values, errors, weights[known])
            limit = float(_limit(mean, error, sigma))
            rows.append((key, unit_label(its_unit), known.sum(), mean, error, scatter, limit))
    names = ["quantity", "unit", "sources", "mean", "error", "scatter_error", "limit"]
    return masked(Table(rows=rows, names=names))
