"""The formats of cubes on a disk or at a URL. To add one, write its `open` and list it in `FORMATS`."""

from collections.abc import Callable
from typing import NamedTuple

import xarray as xr

from cubeflow.core.cube import DIMS, HEADER, VARIANCE, new_cube, with_beams
from cubeflow.core.errors import CubeflowError
from cubeflow.io.casa.reader import CasaReader, is_casa
from cubeflow.io.fits.reader import FitsReader
from cubeflow.io.overrides import Overrides
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.dataset import is_served
from cubeflow.io.zarr.open_store import lazy_array, open_store


class CubeFormat(NamedTuple):
    """One kind of file or folder that holds a cube."""

    recognises: Callable[[Location], bool]
    open: Callable[[Location, Overrides], xr.DataArray]  # lazily: it reads no voxel
    needs_conversion: bool  # whether tiles are slow to read, so that `find` copies a large cube to Zarr


def _open_fits(place: Location, overrides: Overrides) -> xr.DataArray:
    return _cube_of(FitsReader(place, *overrides))


def _open_casa(place: Location, overrides: Overrides) -> xr.DataArray:
    if overrides.hdu not in (None, 0):
        raise CubeflowError("hdu applies to FITS files, and this is a CASA image")
    return _cube_of(CasaReader(place, overrides.stokes, overrides.cards))


def _cube_of(reader: FitsReader) -> xr.DataArray:
    cube = new_cube(lazy_array(reader, "read-fits"), reader.text)
    cube[HEADER].attrs["notes"] = reader.notes
    if reader.variance is not None:
        variance = lazy_array(reader.variance, "read-variance")
        cube.coords[VARIANCE] = DIMS, variance, {"units": reader.variance_unit}
    return with_beams(cube, reader.beams)


def _open_zarr(place: Location, overrides: Overrides) -> xr.DataArray:
    if overrides.hdu is not None or overrides.stokes is not None:
        raise CubeflowError("hdu and stokes apply to FITS files, and this is a folder")
    return overrides.applied_to(open_store(place))


# The first that recognises a place opens it. FITS takes any file and Zarr any folder, so others go above.
FORMATS = {
    "zarr over http": CubeFormat(is_served, _open_zarr, needs_conversion=False),
    "fits": CubeFormat(Location.is_file, _open_fits, needs_conversion=True),
    "casa": CubeFormat(is_casa, _open_casa, needs_conversion=False),
    "zarr": CubeFormat(lambda place: True, _open_zarr, needs_conversion=False),
}


def format_of(place: Location) -> CubeFormat:
    """The format of the cube that is there."""
    return next(each for each in FORMATS.values() if each.recognises(place))
