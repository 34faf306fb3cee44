"""Fluxes at given places or in given masks. Each domain measures them in its `forced_photometry.py`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Column, MaskedColumn, Table

from cubeflow.core.catalog import SKY, ColumnSpec
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.sky_columns import sky_names
from cubeflow.core.sky_positions import column
from cubeflow.detection.stacking import Spectrum, sum_window


class Photometry(ABC):
    """Measures one cube, whether or not anything is there."""

    columns: ClassVar[dict[str, ColumnSpec]]  # of the domain's catalogue
    size_columns: ClassVar[tuple[str, ...]]  # those of a list that set an aperture; the first is reported
    foreign_options: ClassVar[tuple[str, ...]]  # those of `measure` that do not apply
    default_width_kms: ClassVar[float]
    flux_unit: u.UnitBase | None  # None if the header gives no flux, so that voxels are only summed
    lags: np.ndarray  # the noise's correlation along the spectrum

    def __init__(self, cube: xr.DataArray, noise: Any) -> None:
        self.cube, self.noise, self.geometry = cube, noise, Geometry.of(cube)

    @classmethod
    def of(cls, cube: xr.DataArray, noise: Any, options: Any) -> Self:
        """With those of `measure`'s options that the domain uses."""
        return cls(cube, noise)

    def grown(
        self, places: np.ndarray, sizes: np.ndarray, free: np.ndarray, flux: np.ndarray, error: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's (aperture, window), with the `free` ones grown; and whether a neighbour forbade it."""
        return sizes, np.zeros(len(sizes), bool)

    def window_sums(
        self, places: np.ndarray, sizes: np.ndarray, widths: np.ndarray, span: float = 0
    ) -> tuple[list[Spectrum], np.ndarray]:
        """Spectra of at least `span` km/s, and the flux, error, coverage and flags within `widths` km/s."""
        typical = self.geometry.typical_channel_kms
        steps = np.nan_to_num(abs(self.geometry.channel_kms(places[:, 0])), nan=typical)
        spectra, flags = self.spectra(places, sizes, np.maximum(widths, span) / steps / 2 + 0.5)
        windows = zip(spectra, places[:, 0], widths / steps / 2, strict=True)
        sums = np.reshape([sum_window(*window, self.lags) for window in windows], (-1, 4)).T
        sums[-1] = sums[-1].astype(int) | np.asarray(flags, int)
        return spectra, sums

    @abstractmethod
    def sizes(self, listed: Table) -> np.ndarray:
        """Each row's aperture in arcsec, or in pixels if the cube has no sky coordinates."""

    @abstractmethod
    def spectra(
        self, places: np.ndarray, sizes: np.ndarray, reach: np.ndarray
    ) -> tuple[list[Spectrum], np.ndarray]:
        """The spectrum within `reach` channels of each (z, y, x), and its flags."""

    @abstractmethod
    def spectral_values(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The spectral coordinates of these channels, by their names in `columns`."""

    @abstractmethod
    def in_masks(self, masks: Masks) -> Table:
        """A row for each mask, with its label for `id`."""

    def catalog(self, listed: Table, measured: dict[str, Any]) -> Table:
        """The `id`, any `name` and the place of each row, and then the `measured` columns."""
        table = Table({"id": listed["id"] if "id" in listed.colnames else np.arange(1, len(listed) + 1)})
        table.update({name: listed[name] for name in ("name", *"xyz") if name in listed.colnames})
        x, y, z = (np.append(listed[axis], 0) for axis in "xyz")  # wcslib takes no empty array
        world = {}
        if self.geometry.wcs.has_celestial:
            lon, lat = self.geometry.wcs.celestial.wcs_pix2world(x, y, 0)
            world = dict(zip(sky_names(self.geometry), (lon % 360, lat), strict=True))
        for name, values in (world | self.spectral_values(z)).items():
            table[name] = Column(values[:-1], unit=(SKY | self.columns)[name].unit)
        table.update(measured)
        table["flux"].unit = table["flux_err"].unit = self.flux_unit or self.geometry.unit
        if self.flux_unit is None:
            table.rename_columns(["flux", "flux_err"], ["voxel_sum", "voxel_sum_err"])
        return masked(table)


def masked(table: Table) -> Table:
    """Mask what is not finite, in place."""
    for name in table.colnames:
        if table[name].dtype.kind == "f":
            table[name] = MaskedColumn(table[name], mask=~np.isfinite(column(table, name)))
    return table


def if_positive(table: Table, name: str) -> np.ndarray:
    """A column, with NaN where it is not positive."""
    return np.where(column(table, name) > 0, column(table, name), np.nan)


def first_known(given: Any, derived: Any, default: Any) -> np.ndarray:
    """For each row, the first of these that is not NaN."""
    return np.where(np.isnan(given), np.where(np.isnan(derived), default, derived), given)
