"""A user's own DataArray: its header, which dimension is which, and where it lies in that header.

xarray keeps a `header` attribute through slicing and transposing, so only the names of the dimensions
and the coordinates can tell what has happened to the array since.
"""

from collections.abc import Hashable
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.channels import interpolate
from cubeflow.core.coordinates import (
    disagreement,
    fits_spectrum,
    in_scale_of,
    is_even,
    is_tracked,
    spectral_values,
    start_and_step,
    uneven,
)
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header import spectral_table
from cubeflow.core.header.interpret import Description
from cubeflow.core.header.spectral_cards import type_of_unit
from cubeflow.core.joins import REMEDY
from cubeflow.core.quantities import parse_unit

_BARE_AXES = {"x": "COLUMN", "y": "ROW", "z": "CHANNEL"}
_NAMED_AXES = {
    **dict.fromkeys(("x", "xpix", "col", "column", "l", "lon", "long", "longitude"), ("x", "")),
    **dict.fromkeys(("y", "ypix", "row", "m", "lat", "latitude"), ("y", "")),
    **dict.fromkeys(("z", "channel", "chan", "spectral"), ("z", "")),
    **dict.fromkeys(("ra", "right_ascension"), ("x", "RA---CAR")),
    **dict.fromkeys(("dec", "declination"), ("y", "DEC--CAR")),
    **dict.fromkeys(("freq", "frequency"), ("z", "FREQ")),
    **dict.fromkeys(("vel", "velocity"), ("z", "VELOCITY")),
    **dict.fromkeys(("wave", "wavelength"), ("z", "WAVE")),
    "glon": ("x", "GLON-CAR"),
    "glat": ("y", "GLAT-CAR"),
}
_REMEDY = "call open_cube on the whole array first, and slice the result"


def _named(name: Hashable) -> tuple[str, str]:
    """The axis that a name stands for, and its FITS type."""
    return _NAMED_AXES.get(str(name).lower(), ("", ""))


def header_for(array: xr.DataArray, header: Any) -> fits.Header:
    """`header`, or else the attribute of that name, or else what attributes and coordinates say."""
    header = array.attrs.get("header") if header is None else header
    if header is None:
        header = _header_from_attributes(array)
    elif isinstance(header, WCS):
        header = header.to_header()
    elif isinstance(header, str):
        header = fits.Header.fromstring(header, sep="\n" if "\n" in header else "")
    header = fits.Header(header, copy=True)
    if "NAXIS" not in header:
        header["NAXIS"] = array.ndim
    return header


def _header_from_attributes(array: xr.DataArray) -> fits.Header:
    header = fits.Header()
    for key, value in array.attrs.items():
        if len(str(key)) <= 8 and str(key).isidentifier() and isinstance(value, str | int | float):
            header[str(key).upper()] = value
    if "CTYPE1" in header:
        return header
    if is_tracked(array):
        raise CubeflowError(
            "the cube has lost its coordinate fits_header: keep it. xarray also drops it between cubes with "
            f"different coordinates: {REMEDY}"
        )
    for number, dim in enumerate(reversed(array.dims), 1):
        along = sorted(_along(array, dim), key=lambda each: each.name != dim)
        physical = [each for each in along if _type_of(each) and (each.name == dim or "units" in each.attrs)]
        if physical:
            header.update(_axis_cards(physical[0], number))
        elif axis := _named(dim)[0]:
            header[f"CTYPE{number}"], header[f"CDELT{number}"] = _BARE_AXES[axis], 1.0
    return header


def _along(array: xr.DataArray, dim: Hashable) -> list[xr.DataArray]:
    return [each for each in array.coords.values() if each.dims == (dim,) and each.dtype.kind in "fiu"]


def _type_of(coordinate: xr.DataArray) -> str:
    """The FITS type that a coordinate's name implies, or for a dimension such as `z` its unit."""
    axis, kind = _named(coordinate.name)
    if not kind and axis == "z":
        return type_of_unit(parse_unit(str(coordinate.attrs.get("units", "")))).removesuffix("LENGTH")
    return kind


def _axis_cards(coordinate: xr.DataArray, number: int) -> dict[str, Any]:
    axis, kind, values = _named(coordinate.name)[0], _type_of(coordinate), np.asarray(coordinate, float)
    unit = parse_unit(str(coordinate.attrs.get("units", "" if axis == "z" else "deg")))
    if not unit or unit == u.one:
        raise CubeflowError(
            f"the coordinate {coordinate.name!r} needs a 'units' attribute, such as 'MHz' or 'km/s'"
        )
    cards: dict[str, Any] = {f"CTYPE{number}": kind, f"CUNIT{number}": unit.to_string("fits")}
    if axis == "z" and not is_even(values) and spectral_table.is_smooth(values):
        return cards | {f"CTYPE{number}": f"{kind}-TAB", spectral_table.CARD: spectral_table.packed(values)}
    start, step = start_and_step(np.unwrap(values, period=360) if axis == "x" else values, coordinate.name)
    reference = 0.0 if axis == "y" else start  # referred to the equator, CAR is linear in both axes
    numbers = {"CDELT": step, "CRVAL": reference, "CRPIX": 1 + (reference - start) / step}
    return cards | {f"{key}{number}": value for key, value in numbers.items()}


def own_dims(array: xr.DataArray, description: Description) -> tuple[Hashable, ...]:
    """The dimensions that are z, y and x: by name if that fits the header's shape, else in its order."""
    numbers = [n for n in range(description.naxis, 0, -1) if array.ndim > 3 or n in description.axes]
    if len(numbers) != array.ndim:
        raise CubeflowError(f"the header describes {len(numbers)} axes, but the data have {array.shape}")
    choices = [tuple(array.dims[numbers.index(number)] for number in description.axes)]
    if array.dims[-3:] != tuple("zyx"):  # which may mean FITS axes 3, 2 and 1
        named = {axis: dim for dim in array.dims if (axis := _named(dim)[0])}
        # Dimensions whose names say nothing take the remaining axes, in the header's order.
        others = [dim for dim in dict.fromkeys((*choices[0], *array.dims)) if dim not in named.values()]
        others.sort(key=lambda dim: array.ndim > 3 and array.sizes[dim] == 1)
        choices.insert(0, tuple(named[axis] if axis in named else others.pop(0) for axis in "zyx"))

    def fits_header(dims: tuple[Hashable, ...]) -> bool:
        return all(
            size in (None, array.sizes[dim]) for dim, size in zip(dims, description.shape, strict=True)
        )

    return next(filter(fits_header, choices), choices[0])


def own_pixels(array: xr.DataArray, description: Description) -> dict[str, np.ndarray]:
    """The header's pixel numbers of an array whose dimensions are in the order (z, y, x)."""
    pixels = {}
    for axis, dim, whole in zip("zyx", array.dims, description.shape, strict=True):
        size, along = array.sizes[dim], [] if is_tracked(array) else _along(array, dim)
        world = _world(description, axis, whole or size)
        if whole not in (None, size):
            found = _in_world(along, world) if axis == "z" else None
            found = _numbered(array, dim, description) if found is None and along else found
        elif whole is None and along and (labels := _labels(array, dim)) is not None:
            # Without NAXISn, numbers that do not run from 0 or 1 may be a slice's, or the whole array's.
            found = np.arange(size) if labels.min() in (0, 1) and np.ptp(labels) == size - 1 else None
        else:
            found = np.arange(size)
        if found is None:
            raise CubeflowError(
                f"the header describes shape {description.shape}, but the data have {array.shape}, and the "
                f"coordinates along {dim!r} do not tell which part they are: {_REMEDY}"
            )
        is_whole = whole in (None, size) and size > 1
        pixels[axis] = found[::-1] if is_whole and along and _is_reversed(array, dim, world) else found
        for each in along if axis == "z" else ():
            if not fits_spectrum(each.values, _type_of(each), description, pixels["z"]):
                raise disagreement(each.name)
    return pixels


def _world(description: Description, axis: str, size: int) -> list[tuple[str, np.ndarray]]:
    """The coordinates that a user may have computed from the header along an axis, each with its type."""
    at, wcs = np.arange(size), description.wcs
    if axis == "z":
        found = spectral_values(description, at)
    elif wcs.has_celestial:
        n, middle = "xy".index(axis), [np.full(size, (each or 1) / 2) for each in description.shape[:0:-1]]
        middle[n] = at
        linear = wcs.wcs.crval[n] + wcs.pixel_scale_matrix[n, n] * (at + 1 - wcs.wcs.crpix[n])
        exact = np.unwrap(wcs.celestial.wcs_pix2world(*middle, 0)[n], period=360)
        found = [(f"{wcs.wcs.ctype[n][:5]}CAR", each) for each in (exact, linear)]
    else:
        found = []
    return [(kind, values) for kind, values in found if np.isfinite(values).all()]


def _labels(array: xr.DataArray, dim: Hashable) -> np.ndarray | None:
    """A dimension's coordinate, if it looks like pixel numbers."""
    if dim not in array.coords or (own := array[dim]).dtype.kind not in "fiu" or _type_of(own):
        return None
    values = own.values
    is_bare = parse_unit(str(own.attrs.get("units", ""))) in (None, u.one, u.pix)
    return values if is_bare and values.min() >= 0 and not (np.diff(values) % 1).any() else None


def _is_reversed(array: xr.DataArray, dim: Hashable, world: list[tuple[str, np.ndarray]]) -> bool:
    """Whether the coordinates of a whole axis run against the header."""
    answers = set()
    labels = _labels(array, dim)
    for coordinate in _along(array, dim):
        values = np.asarray(coordinate, float)
        is_sky = any(kind.endswith("CAR") for kind, _ in world)
        values = np.unwrap(values, period=360) if is_sky and labels is None else values
        is_pixels = coordinate.name == dim and labels is not None and labels.max() <= len(labels)
        matches = [right for kind, right in world if kind == _type_of(coordinate)]
        if coordinate.name == dim and not is_pixels:
            matches += [right for _, right in world if _is_near(values, right, is_sky)]
        if (matches or coordinate.name == dim) and abs(np.sign(np.diff(values)).sum()) != len(values) - 1:
            raise uneven(coordinate.name)
        if matches:
            answers.add((values[-1] > values[0]) != (matches[0][-1] > matches[0][0]))
        elif is_pixels and values[-1] < values[0]:
            answers.add(True)
        elif coordinate.name == dim and labels is not None and (np.diff(labels) == -1).all():
            answers |= {True, False}  # the reversed numbers of a larger cube, or something else
    if len(answers) > 1:
        raise CubeflowError(f"the coordinates along {dim!r} do not tell which way it runs: {_REMEDY}")
    return True in answers


def _is_near(values: np.ndarray, right: np.ndarray, is_sky: bool) -> bool:
    """Whether values cover about the same range as the header's."""
    gaps = np.sort(values if is_sky else in_scale_of(right, values)) - np.sort(right)
    return bool(abs((gaps + 180) % 360 - 180 if is_sky else gaps).max() < np.ptp(right) / 4)


def _in_world(along: list[xr.DataArray], world: list[tuple[str, np.ndarray]]) -> np.ndarray | None:
    """The channels of a slice, from a spectral coordinate whose values are those of the header's channels."""
    for coordinate in along:
        for right in (right for kind, right in world if kind == _type_of(coordinate) and len(right) > 1):
            at = interpolate(in_scale_of(right, coordinate.values), right, np.arange(len(right)))
            if (abs(at - (halves := np.round(2 * at) / 2)) < 0.01).all():  # binning gives half channels
                return halves
    return None


def _numbered(array: xr.DataArray, dim: Hashable, description: Description) -> np.ndarray | None:
    """A slice's pixels, from its numbers, if some axis holds a 0 or its length, and so shows how they count.

    Numbers that just count the slice's own pixels may have been given after the cut, and tell nothing.
    """
    if (labels := _labels(array, dim)) is None:
        return None
    axes = [(_labels(array, each), size) for each, size in zip(array.dims, description.shape, strict=True)]
    ranges = [(each.min(), each.max() - size) for each, size in axes if each is not None and size]
    lowest, excess = min(low for low, _ in ranges), max(high for _, high in ranges)
    if excess > 0 or (lowest == 0) == (excess == 0):
        return None
    pixels = labels - (excess == 0)
    return None if np.array_equal(np.sort(pixels), np.arange(len(pixels))) else pixels
