"""Open a cube from a file, a store or an array."""

import os
from collections.abc import Mapping
from typing import Any

import astropy.units as u
import xarray as xr
from astropy.io import fits

from cubeflow.core.beams import beam_cards
from cubeflow.core.cube import BEAM_COORDS, DIMS, HEADER, VARIANCE, as_cube, cards_of, new_cube, with_beams
from cubeflow.core.errors import CubeflowError, InputError
from cubeflow.core.header.cards import apply_overrides, header_text, is_read, parse_header
from cubeflow.core.header.interpret import interpret
from cubeflow.core.quantities import frequency_hz, parse_unit, positive
from cubeflow.core.seeing import OVERRIDE
from cubeflow.engine.graph import Voxels
from cubeflow.io.fits.reader import FitsReader
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.open_store import lazy_array, open_store

_ALIASES = {"RESTFREQ": "RESTFRQ", "RADECSYS": "RADESYS", "EPOCH": "EQUINOX"}  # the second would outrank it


def open_cube(
    source: Any,
    header: Any = None,
    *,
    hdu: int | str | None = None,
    stokes: int | None = None,
    beam: Any = None,
    seeing: Any = None,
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
    seeing : Quantity, str or float, optional
        The FWHM of an optical cube at the middle of its band. A bare number is in arcsec.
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
        An optical cube's variance is the lazy coordinate `variance`, and flagged voxels are NaN.
    """
    changes = _changes(beam, rest_frequency, unit, cards)
    if seeing is not None:
        changes[OVERRIDE] = positive(seeing, u.arcsec, "seeing")
    if hasattr(source, "unmasked_data"):
        from cubeflow.io.spectral_cube import from_spectral_cube

        source = from_spectral_cube(source)
    if isinstance(source, fits.PrimaryHDU | fits.ImageHDU):
        source, header = source.data, source.header if header is None else header
    if not isinstance(source, str | os.PathLike):
        return _open_array(as_cube(source, header), changes)
    path = Location(source)
    try:
        if (info := path.info()) is None:
            raise CubeflowError("no such file")
        if header is not None:
            raise CubeflowError("header describes an array: override a file's with cards")
        if info["type"] == "other":
            raise CubeflowError(
                "it is a pipe or a device, which cannot be read out of order: save it as a file"
            )
        if info["type"] != "directory":
            return _open_fits(FitsReader(path, hdu, stokes, changes))
        if hdu is not None or stokes is not None:
            raise CubeflowError("hdu and stokes apply to FITS files, and this is a folder")
        return _open_array(open_store(path), changes)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror})") from None
    except CubeflowError as error:
        raise error.of_input(path) from None


def _open_fits(source: FitsReader) -> xr.DataArray:
    cube = new_cube(lazy_array(source, "read-fits"), source.text)
    cube[HEADER].attrs["notes"] = source.notes
    if source.variance is not None:
        cube.coords[VARIANCE] = (
            DIMS,
            lazy_array(source.variance, "read-variance"),
            {"units": source.variance_unit},
        )
    return with_beams(cube, source.beams)


def _open_array(cube: xr.DataArray, changes: dict[str, Any]) -> xr.DataArray:
    if cube.chunks is None:
        cube = cube.copy(deep=False, data=lazy_array(Voxels.of(cube.data).reader, "array"))
    if not changes:
        return cube
    header = parse_header(cards_of(cube))
    apply_overrides(header, changes)
    text = header_text(header)
    if interpret(text).axes != interpret(cards_of(cube)).axes:
        raise CubeflowError("these cards would reorder the axes: apply them to the FITS file instead")
    cube = cube.assign_coords({HEADER: ((), 0, cube[HEADER].attrs | {"cards": text})})
    if "BMAJ" in changes:
        cube = cube.drop_vars(BEAM_COORDS, errors="ignore")
    return cube.assign_attrs(units=changes["BUNIT"]) if "BUNIT" in changes else cube


def _changes(beam: Any, rest_frequency: Any, unit: Any, cards: Mapping[str, Any] | None) -> dict[str, Any]:
    """Every override, as header cards."""
    changes = {key.upper(): value for key, value in (cards or {}).items()}
    if idle := [key for key in changes if not is_read(key)]:
        raise CubeflowError(
            f"card {idle[0]} is not one that cubeflow reads, so setting it would change nothing"
        )
    for alias, key in _ALIASES.items():
        if alias in changes:
            changes.setdefault(key, changes[alias])
    if beam is not None:
        changes |= beam_cards(beam)
    if rest_frequency is not None:
        changes["RESTFRQ"] = frequency_hz(rest_frequency, "rest_frequency")
    if unit is not None:
        if (parsed := parse_unit(str(unit))) is None:
            raise CubeflowError(f"unit {unit!r} is not known; examples are Jy/beam, mJy/beam and K")
        changes["BUNIT"] = parsed.to_string()
    return changes
