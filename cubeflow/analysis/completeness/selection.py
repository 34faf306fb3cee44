"""The selection function of an optical search: what it finds by flux and wavelength, and over what area.

A line's chance of being found depends on its flux over the noise where it lies. A few hundred added sources
measure that one curve, and the noise model carries it to every wavelength and every pixel.
"""

from collections.abc import Callable
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.sky_positions import column
from cubeflow.detection.probes import Depth

_AREA_DEX = 0.02  # the width of a range of noise over the field
_FLUXES = 15


def depth_tables(depth: Depth) -> dict[str, Table]:
    """The `depth` by wavelength, and the `area` of the field at each multiple of it."""
    columns = depth.wavelength * u.AA, np.ma.masked_invalid(depth.by_plane), depth.covered
    by_wavelength = Table(columns, names=("wavelength", "noise", "covered"), units={"noise": LINE_FLUX})
    by_wavelength.sort("wavelength")
    known = depth.by_pixel[np.isfinite(depth.by_pixel)]
    steps, counts = np.unique(np.round(np.log10(known) / _AREA_DEX), return_counts=True)
    area = {"relative_noise": 10 ** (steps * _AREA_DEX), "area": counts * depth.pixel_area * u.arcsec**2}
    return {"depth": by_wavelength, "area": Table(area)}


def noise_at(depth: Depth, places: np.ndarray) -> u.Quantity:
    """The error of a line's flux at each (z, y, x)."""
    z, y, x = np.floor(places + 0.5).astype(int).T
    return depth.by_plane[z] * depth.by_pixel[y, x] * LINE_FLUX


def found_area(chance: Callable[[np.ndarray], np.ndarray], depth: Table, area: Table, wavelength: Any) -> Any:
    """The area in arcsec² times the `chance` at each part's noise. It is 0 where the cube has no data."""
    wavelength = u.Quantity(wavelength, u.AA).value
    noise, covered = (
        np.interp(wavelength, column(depth, "wavelength"), column(depth, name), np.nan, np.nan)
        for name in ("noise", "covered")
    )
    parts = area.iterrows("relative_noise", "area")
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(covered * sum(size * chance(noise * relative) for relative, size in parts))


def selection_table(
    effective_area: Callable[..., u.Quantity], sources: Table, depth: Table, area: Table
) -> Table:
    """A row for each wavelength and each of some fluxes that span those of the added sources."""
    fluxes = np.geomspace(sources["flux"].min(), sources["flux"].max(), _FLUXES)
    wavelength, flux = np.meshgrid(column(depth, "wavelength"), fluxes, indexing="ij")
    effective = effective_area(flux, wavelength).ravel()
    table = Table({"wavelength": wavelength.ravel() * u.AA, "flux": flux.ravel() * sources["flux"].unit})
    table["completeness"], table["effective_area"] = effective.value / area["area"].sum(), effective
    for name in table.colnames[1:]:  # which halves the file
        table[name] = table[name].astype("float32")
    return table
