"""One source of an optical search."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Row, Table
from astropy.wcs import WCS

from cubeflow.core.cube import DIMS
from cubeflow.core.drawable import Displayed
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.io.fits import hdus
from cubeflow.io.fits.writer import refuse_existing, whole_file
from cubeflow.optical.products.source_images import OpticalProductMaker
from cubeflow.optical.products.writer import LineMaps, OpticalProducts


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
        """The whole source's `flux_density`, with its continuum, and the `model` and `continuum` that fit it.

        A compact source is weighted by its profile, and a resolved one is summed within its outline.
        """
        return hdus.table_of(self.optical.writer().spectrum(self._completed))

    @property
    def moments(self) -> xr.Dataset:
        """The `maps` of its strongest line."""
        return self.maps()

    def maps(self, line: int | str = 0) -> xr.Dataset:
        """A line's surface brightness, velocity and dispersion, with their errors. This reads its voxels.

        Parameters
        ----------
        line : int or str
            Its row in `lines`, or its name.

        Returns
        -------
        xarray.Dataset
            `moment0` is the surface brightness. `moment1` is the velocity in km/s from the attribute
            `wavelength`, which is that of the source's redshift, or else the line's own. `moment2` is the
            observed dispersion, and `dispersion` lacks the line spread and a doublet's separation. Faint
            spaxels take these three from their surroundings, within the FWHM that `smoothing` gives.
            `mask` holds the line's voxels. The maps are NaN outside it.
        """
        found, box = self._maps(line), self.products.box
        box = box.planes(found.runs[:, 0].min(), found.runs[:, 0].max() + 1)
        variables: dict[str, Any] = {"mask": (DIMS, found.mask(box) > 0)}
        for name, image in found.maps.items():
            variables[name] = DIMS[1:], image, {"units": str(found.unit_of(name) or "")}
        coords = {dim: self.optical.cube[dim].values[cut] for dim, cut in zip(DIMS, box.slices, strict=True)}
        return xr.Dataset(variables, coords, {"wavelength": found.wavelength})

    def radial_profile(self, line: int | str = 0) -> Table:
        """A line's mean surface brightness in rings around the source, inside its mask and beyond.

        Parameters
        ----------
        line : int or str
            Its row in `lines`, or its name.

        Returns
        -------
        astropy.table.Table
            Each ring's mean `radius`, its `surface_brightness` with an error, and its `area`.
        """
        return hdus.table_of(self._maps(line).profile_columns())

    def _maps(self, line: int | str) -> LineMaps:
        names = [str(name) for name in self.lines["name"]]
        at = names.index(line) if line and line in names else line
        if isinstance(at, str) or not 0 <= at < len(names):
            known = ", ".join(f"{n} {name}".strip() for n, name in enumerate(names)) or "none"
            raise CubeflowError(f"source {self.row['id']} has no line {line!r}; its lines are: {known}")
        return self.optical.masked.maps(Table(self.row), self.products, [at])[0]

    @cached_property
    def _completed(self) -> OpticalProducts:
        return self.optical.completed(self.products, Table(self.row))

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write all of these as one FITS file, as `write_products` does."""
        refuse_existing([path := Path(path).expanduser()], overwrite)
        with whole_file(path) as file:
            self.optical.writer().write(
                file,
                int(self.row["id"]),
                str(self.row["name"]),
                self._completed,
                self.optical.slabs(self.products.box),
            )
        return path
