"""Open a cube from a file, a store or an array."""

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr
from astropy.io import fits

from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.io.formats import format_of
from cubeflow.io.overrides import Overrides, override_cards
from cubeflow.io.spectral_cube import from_spectral_cube
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.zarr.dataset import is_served
from cubeflow.io.zarr.open_store import lazy_array


def open_cube(
    source: Any,
    header: Any = None,
    *,
    hdu: int | str | None = None,
    stokes: int | None = None,
    beam: Any = None,
    seeing: Any = None,
    lsf: Any = None,
    rest_frequency: Any = None,
    unit: Any = None,
    cards: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Open a cube lazily. Only headers are read.

    Parameters
    ----------
    source : path, URL, DataArray, array or image HDU
        A FITS file (plain, gzipped or tile-compressed), a Zarr store, or your own data. A URL is
        any that fsspec knows, such as ``s3://bucket/cube.fits``.
    header : Header, dict or WCS, optional
        Describes an array.
    hdu : int or str, optional
        By default the first cube that is not named as errors, flags or weights.
    stokes : int, optional
        The 0-based plane on a fourth axis; by default Stokes I, or else the first.
    beam : radio_beam.Beam, FWHM or (major, minor[, angle]), optional
        Bare numbers are arcsec and degrees.
    seeing : Quantity, str, float or dict, optional
        The FWHM of an optical cube's PSF: at the middle of its band, or by wavelength, as
        ``{5000: 0.9, 9000: 0.7}`` or "5000:0.9,9000:0.7". Bare numbers are in Å and arcsec.
    lsf : Quantity, str, float or dict, optional
        The FWHM of its line spread: in Å, as "100 km/s" or "R=2700", or by wavelength as for `seeing`.
    rest_frequency : Quantity, str or float, optional
        Such as "115.271 GHz" or "HI". A bare number is in Hz.
    unit : str or Unit, optional
        Of the voxel values.
    cards : dict, optional
        Header cards to replace before the header is read, such as ``{"CUNIT3": "km/s"}``.

    Returns
    -------
    xarray.DataArray
        Dimensions (z, y, x). `cube.cubeflow.wcs`, `.beam` and `.unit` follow slicing and binning.
        `wavelength` (Å), or `freq` (Hz) and `velocity` (km/s), are coordinates along z, for `sel`.
        An optical cube's variance is the lazy coordinate `variance`, and flagged voxels are NaN.

    Examples
    --------
    >>> import cubeflow, numpy as np
    >>> cube = cubeflow.open_cube(np.zeros((5, 20, 30)))  # or "cube.fits"
    >>> dict(cube.sizes)
    {'z': 5, 'y': 20, 'x': 30}
    """
    overrides = Overrides(hdu, stokes, override_cards(beam, seeing, rest_frequency, unit, cards, lsf))
    if hasattr(source, "unmasked_data"):
        source = from_spectral_cube(source)
    if isinstance(source, fits.PrimaryHDU | fits.ImageHDU):
        source, header = source.data, source.header if header is None else header
    if not isinstance(source, str | os.PathLike):
        if (cube := as_cube(source, header)).chunks is None:
            cube = cube.copy(deep=False, data=lazy_array(Voxels.of(cube.data).reader, "array"))
        return overrides.applied_to(cube)
    path = Location(source)
    try:
        if (info := {"type": "directory"} if is_served(path) else path.info()) is None:
            raise CubeflowError("no such file")
        if header is not None:
            raise CubeflowError("header describes an array: override a file's with cards")
        if info["type"] == "other":
            raise CubeflowError(
                "it is a pipe or a device, which cannot be read out of order: save it as a file"
            )
        return format_of(path).open(path, overrides)
    except OSError as error:
        raise cannot(path, "read it", error).of_input(path) from None
    except CubeflowError as error:
        raise error.of_input(path) from None
