"""One source of a radio search."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr
from astropy.table import Row, Table
from astropy.wcs import WCS

from cubeflow.core.drawable import Displayed
from cubeflow.core.geometry import Geometry
from cubeflow.io.fits.hdus import table_of
from cubeflow.io.fits.writer import refuse_existing, whole_file
from cubeflow.radio.products.maker import RadioProductMaker
from cubeflow.radio.products.source_sums import Products
from cubeflow.transforms.labels import label_cube


@dataclass(frozen=True, repr=False)
class Detection(Displayed):
    """One source of a radio search, from `Result.source`.

    `plot` draws its map, its velocity field, its slice and its spectrum.

    Attributes
    ----------
    row : astropy.table.Row
        Its entry in the catalogue.
    """

    row: Row
    radio: RadioProductMaker
    products: Products

    def __repr__(self) -> str:
        return f"<Detection {self.row['id']}: {self.row['name']}>"

    @property
    def cubelet(self) -> xr.DataArray:
        """The cube around the source, lazy."""
        return self.radio.cube[self.products.place.box.slices]

    @property
    def mask(self) -> xr.DataArray:
        """True in this source's own mask, on the cubelet's voxels; lazy."""
        place = self.products.place
        return label_cube(self.radio.cube, self.radio.masks, [place.id])[place.box.slices] > 0

    @property
    def velocity_mask(self) -> xr.DataArray:
        """True in the part of `mask` in which moments 1 and 2 are taken."""
        place = replace(self.products.place, runs=self.products.tight)
        return self.mask.copy(data=place.mask(place.box) > 0)

    @property
    def wcs(self) -> WCS:
        """Of the maps."""
        return Geometry.of(self.cubelet).wcs.sub(2)

    @property
    def moments(self) -> xr.Dataset:
        """Moments 0, 1 and 2 with their errors, `peak`, `snr` and, for HI, `column_density`."""
        return self.radio.dataset(self.radio.calibration.maps(self.products), self.cubelet)

    @property
    def spectrum(self) -> Table:
        """The `flux_density` in the mask, its `fit`, and in the mask's outline on the sky, the `aperture`."""
        return table_of(self.radio.calibration.spectrum(self.products))

    @property
    def pv(self) -> xr.DataArray:
        """The position-velocity slice along the major axis. Offsets rise toward the receding side."""
        return self._slice(0)

    @property
    def pv_minor(self) -> xr.DataArray:
        """Likewise along the minor axis."""
        return self._slice(1)

    def _slice(self, minor: int) -> xr.DataArray:
        place, calibration = self.products.place, self.radio.calibration
        step, unit = (place.step_arcsec, "arcsec") if np.isfinite(place.step_arcsec) else (1, "pixel")
        axis = calibration.axis
        coords = [
            ("spectral", axis.values[place.box.slices[0]], {"long_name": axis.name, "units": str(axis.unit)}),
            ("offset", place.offsets * step, {"units": unit}),
        ]
        attrs = {"units": calibration.headers.unit or "", "pa": (place.angle + 90 * minor) % 360}
        return xr.DataArray(self.products.slices[minor, 0], coords, attrs=attrs)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write all of these as one FITS file, as `write_products` does."""
        refuse_existing([path := Path(path).expanduser()], overwrite)
        slabs = (self.radio.cube[slab.slices].values for slab in self.products.place.slabs)
        with whole_file(path) as file:
            self.radio.calibration.write(file, str(self.row["name"]), self.products, slabs)
        return path
