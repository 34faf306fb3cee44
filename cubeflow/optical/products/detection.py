"""One source of an optical search."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Row, Table
from astropy.wcs import WCS

from cubeflow.core.cube import DIMS
from cubeflow.core.drawable import Displayed
from cubeflow.core.geometry import Geometry
from cubeflow.io.fits import hdus
from cubeflow.io.fits.writer import refuse_existing, whole_file
from cubeflow.optical.products.source_images import OpticalProductMaker, OpticalProducts


@dataclass(frozen=True, repr=False)
class OpticalDetection(Displayed):
    """One source of an optical search, from `Result.source`.

    `plot` draws its white light, its strongest lines and its spectrum.

    Attributes
    ----------
    row : astropy.table.Row
        Its entry in the catalogue.
    """

    row: Row
    optical: OpticalProductMaker
    products: OpticalProducts

    def __repr__(self) -> str:
        return f"<OpticalDetection {self.row['id']}: {self.row['name']}>"

    @property
    def lines(self) -> Table:
        """Its emission lines, the strongest first."""
        return self.optical.lines[self.products.lines]

    @property
    def cubelet(self) -> xr.DataArray:
        """The cube around the source, over the whole band; lazy."""
        return self.optical.cube[:, *self.products.box.slices[1:]]

    @property
    def wcs(self) -> WCS:
        """Of the images."""
        return Geometry.of(self.cubelet).wcs.sub(2)

    @property
    def images(self) -> xr.Dataset:
        """The `white` light, and a `narrow_band` for each line without the continuum, with errors."""
        products, unit = self.products, Geometry.of(self.optical.cube).unit
        bands = np.reshape(products.bands, (-1, *products.white.shape)).swapaxes(0, 1)
        units = ["", ""] if unit is None else [str(unit), str(unit * u.AA)]
        variables: dict[str, Any] = {}
        for end, white, band in zip(("", "_err"), products.white, bands, strict=True):
            variables[f"white{end}"] = DIMS[1:], white, {"units": units[0]}
            variables[f"narrow_band{end}"] = ("line", *DIMS[1:]), band, {"units": units[1]}
        coords: dict[str, Any] = {dim: self.cubelet[dim].values for dim in DIMS[1:]}
        coords["wavelength"] = "line", np.asarray(self.lines["wavelength"]), {"units": "Angstrom"}
        return xr.Dataset(variables, coords)

    @property
    def spectrum(self) -> Table:
        """The whole source's `flux_density`, with its continuum, weighted by its profile."""
        return hdus.table_of(self.optical.writer().spectrum(self.products))

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write all of these as one FITS file, as `write_products` does."""
        refuse_existing([path := Path(path).expanduser()], overwrite)
        with whole_file(path) as file:
            self.optical.writer().write(
                file,
                int(self.row["id"]),
                str(self.row["name"]),
                self.products,
                self.optical.slabs(self.products.box),
            )
        return path
