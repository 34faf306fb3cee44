"""One radio source's products, and the maps of a whole field."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from astropy.table import Row, Table
from astropy.wcs import WCS

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.core.cube import DIMS
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.io.fits.hdus import table_of
from cubeflow.io.fits.writer import refuse_existing, whole_file
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.products.calibration import MAP_TYPES, Calibration
from cubeflow.radio.products.moment_maps import moment_maps
from cubeflow.radio.products.source_sums import Finish, Products, map_products
from cubeflow.transforms.labels import label_cube

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Patch = tuple[Box, np.ndarray]  # a mask's bounds, and the `moment_sums` within them


@dataclass(frozen=True)
class Radio:
    """A searched radio cube, from which products are cut."""

    cube: xr.DataArray
    masks: Masks
    noise: Noise
    calibration: Calibration

    @classmethod
    def of(cls, cube: xr.DataArray, masks: Masks, noise: Noise, velocity: bool, subtract: bool) -> Self:
        """Without `subtract`, the voxels keep their zero level, their continuum and their spikes."""
        if not subtract:
            continuum = replace(noise.continuum, levels=0 * noise.continuum.levels)
            noise = replace(noise, offset=0.0, ripple=None, spikes=noise.spikes[:0], continuum=continuum)
        return cls(cube, masks, noise, Calibration.of(cube, velocity))

    def map(self, label: str, finish: Finish, catalog: Table, channels: int | None = None) -> list[Any]:
        """As `map_products`."""
        return map_products(
            label, finish, self.cube, self.masks, self.noise, catalog, self.calibration.axis, channels
        )

    def source(self, catalog: Table) -> "Detection":
        """Of a catalogue's one row."""
        (products,) = self.map("cut", _keep, catalog)
        return Detection(catalog[0], self, products)

    def moments(self, catalog: Table) -> xr.Dataset:
        """Of the whole field."""
        return self.dataset(self.field_maps(self.map("moments", patch_of, catalog)), self.cube)

    def field_maps(self, patches: Iterable[Patch]) -> dict[str, np.ndarray]:
        """The moments, and the count of `channels`. Sources along one line of sight add up."""
        shape, pixels, values = self.cube.shape[1:], [np.zeros(0, int)], [np.zeros((5, 0))]
        for core, sums in patches:
            y, x = np.nonzero(sums[0])
            pixels.append((y + core.start[1]) * shape[1] + x + core.start[2])
            values.append(sums[:, y, x])
        covered, places = np.unique(np.concatenate(pixels), return_inverse=True)
        sums = np.array(
            [np.bincount(places, each, len(covered)) for each in np.concatenate(values, axis=1)], float
        )
        axis, maps = self.calibration.axis, {}
        for name, known in (moment_maps(sums, axis.origin, axis.span()) | {"channels": sums[0]}).items():
            maps[name] = np.full(shape, 0 if name == "channels" else np.nan, MAP_TYPES.get(name, "f4"))
            maps[name].flat[covered] = known
        return maps

    def dataset(self, maps: dict[str, np.ndarray], cube: xr.DataArray) -> xr.Dataset:
        """Moment maps with their units, on a cube's pixels."""
        units = self.calibration.map_units
        variables = {name: (DIMS[1:], maps[name], {"units": unit or ""}) for name, unit in units.items()}
        return xr.Dataset(
            variables, {dim: cube[dim].values for dim in DIMS[1:]}, {"spectral": self.calibration.axis.name}
        )


def _keep(products: Products, _: Iterator[np.ndarray]) -> Products:
    return products


def patch_of(products: Products, _: Any = None) -> Patch:
    """What `Radio.field_maps` needs of a source."""
    core = products.place.core
    return core, products.sums[(slice(None), *core.within(products.place.box)[1:])].copy()


@dataclass(frozen=True, repr=False)
class Detection:
    """One source of a radio search, from `Result.source`.

    Attributes
    ----------
    row : astropy.table.Row
        Its entry in the catalogue.
    """

    row: Row
    radio: Radio
    products: Products

    def __repr__(self) -> str:
        return f"<Detection {self.row['id']}: {self.row['name']}>"

    def _repr_html_(self) -> str:
        return str(cubeflow.as_html(self))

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
    def wcs(self) -> WCS:
        """Of the maps."""
        return Geometry.of(self.cubelet).wcs.sub(2)

    @property
    def moments(self) -> xr.Dataset:
        """The maps `moment0`, `moment0_err`, `moment1` and `moment2`, which is the dispersion."""
        return self.radio.dataset(self.radio.calibration.maps(self.products), self.cubelet)

    @property
    def spectrum(self) -> Table:
        """The `flux_density` in the mask, and in its outline on the sky, the `aperture`."""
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

    def plot(self, path: Any = None) -> "Figure":
        """Draw the map, the velocity field, the slice and the spectrum. With `path`, also save the figure."""
        return cubeflow.plot_source(self, path)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write all of these as one FITS file, as `write_products` does."""
        refuse_existing([path := Path(path).expanduser()], overwrite)
        slabs = (self.radio.cube[slab.slices].values for slab in self.products.place.slabs)
        with whole_file(path) as file:
            self.radio.calibration.write(file, str(self.row["name"]), self.products, slabs)
        return path
