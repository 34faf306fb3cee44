"""What makes a DataArray a cube.

A cube has dimensions (z, y, x), whose coordinates are 0-based pixels of the original header. That
header is an attribute of the scalar coordinate `fits_header`, which xarray carries through
arithmetic, slicing and binning. Nothing that depends on the selection is stored, so nothing goes stale.
"""

import math
from collections.abc import Sequence
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import header_text, parse_header
from cubeflow.core.header.interpret import interpret
from cubeflow.core.quantities import parse_unit

DIMS = ("z", "y", "x")
HEADER = "fits_header"
VARIANCE = "variance"  # a (z, y, x) coordinate; searches use only its ratios, so scaling the data is safe
BEAM_COORDS = ("beam_major", "beam_minor", "beam_pa")  # along z; arcsec, arcsec, degrees
LONGEST_AXIS, MOST_VOXELS = 2_000_000, 4 * 10**12

_BARE_AXES = {"x": "COLUMN", "y": "ROW", "z": "CHANNEL"}
_NAMED_AXES = {
    **dict.fromkeys(("x", "xpix"), ("x", "")),
    **dict.fromkeys(("y", "ypix"), ("y", "")),
    **dict.fromkeys(("z", "channel", "chan", "spectral"), ("z", "")),
    **dict.fromkeys(("ra", "right_ascension"), ("x", "RA---CAR")),
    **dict.fromkeys(("dec", "declination"), ("y", "DEC--CAR")),
    **dict.fromkeys(("freq", "frequency"), ("z", "FREQ")),
    **dict.fromkeys(("vel", "velocity"), ("z", "VELOCITY")),
    **dict.fromkeys(("wave", "wavelength"), ("z", "WAVE")),
    "glon": ("x", "GLON-CAR"),
    "glat": ("y", "GLAT-CAR"),
}


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a size that only a damaged header has, before coordinates and tasks are made for it."""
    if max(shape, default=0) > LONGEST_AXIS or math.prod(shape) > MOST_VOXELS:
        raise CubeflowError(
            f"shape {tuple(shape)} is past the limit of {LONGEST_AXIS:,} along an axis, "
            f"or {MOST_VOXELS:.0e} voxels"
        )


def new_cube(data: Any, text: str) -> xr.DataArray:
    """Wrap (z, y, x) data that the header `text` describes in full."""
    coords: dict[str, Any] = {dim: np.arange(size) for dim, size in zip(DIMS, data.shape, strict=True)}
    coords[HEADER] = ((), 0, {"cards": text})
    return xr.DataArray(data, coords, DIMS, name="data", attrs={"units": interpret(text).unit})


def with_beams(cube: xr.DataArray, beams: np.ndarray | None) -> xr.DataArray:
    """The cube with a beam for each channel, from a (z, 3) array."""
    if beams is None:
        return cube
    return cube.assign_coords({name: ("z", each) for name, each in zip(BEAM_COORDS, beams.T, strict=True)})


def cards_of(cube: xr.DataArray) -> str:
    """The original header of a cube."""
    return str(cube.coords[HEADER].attrs["cards"])


def variance_of(cube: xr.DataArray) -> xr.DataArray | None:
    """A cube's variance as a cube, if it has one."""
    if VARIANCE not in cube.coords:
        return None
    variance = cube.coords[VARIANCE].variable
    data = (variance if variance.dims == cube.dims else variance.set_dims(dict(cube.sizes))).data
    return (
        cube.drop_vars(VARIANCE)
        .copy(deep=False, data=data)
        .drop_attrs(deep=False)
        .assign_attrs(variance.attrs)
    )


def as_cube(data: Any, header: Any = None) -> xr.DataArray:
    """Give any DataArray or array the dimensions and coordinates of a cube, without computing it.

    The header is `header`, or else the array's `header` attribute, or else follows from its
    attributes and coordinates. With none of these, the cube has pixel coordinates only.
    """
    if isinstance(data, xr.Dataset):
        cubes = [name for name, variable in data.data_vars.items() if variable.ndim >= 3]
        if len(cubes) != 1:
            raise CubeflowError(f"choose one variable of the Dataset; its cubes are {cubes}")
        data = data[cubes[0]]
    if isinstance(data, u.Quantity):
        data = xr.DataArray(data.value, attrs={"units": data.unit.to_string()})
    if isinstance(data, fits.HDUList) or not (hasattr(data, "__array__") or isinstance(data, list | tuple)):
        raise CubeflowError(f"a cube is a path, an array or one image HDU, and not {type(data).__name__}")
    if np.ndim(data) < 3:
        raise CubeflowError(f"a cube needs three axes, and this {type(data).__name__} has {np.ndim(data)}")
    array = data if isinstance(data, xr.DataArray) else xr.DataArray(data)
    if array.dtype.kind not in "fiub" or not array.size:
        raise CubeflowError(f"a cube must hold real numbers, not {array.shape} of {array.dtype}")
    if header is None and HEADER in array.coords and set(array.dims) == set(DIMS):
        if "cards" not in array.coords[HEADER].attrs:
            raise CubeflowError(f"the coordinate {HEADER} has lost its cards: give the header again")
        return array if array.dims == DIMS else array.transpose(*DIMS)
    text = header_text(_header_for(array, header))
    description = interpret(text)
    array = _fit_to_header(array, parse_header(text), description.axes)
    cube = new_cube(array.data, text)
    if (variance := variance_of(array)) is not None:
        cube.coords[VARIANCE] = DIMS, variance.data, variance.attrs
    return cube.assign_attrs(units=array.attrs.get("units", description.unit))


def like(original: Any, cube: xr.DataArray) -> xr.DataArray:
    """Give a result the dimensions and coordinates of the user's own array, so that they can combine."""
    if not isinstance(original, xr.DataArray) or original.ndim != 3 or original.size != cube.size:
        return cube
    if HEADER in original.coords and set(original.dims) == set(DIMS):
        return cube if original.dims == DIMS else cube.transpose(*original.dims)
    order = np.argsort([3 - axis for axis in interpret(cards_of(cube)).axes])
    result = original.copy(deep=False, data=cube.data.transpose(*order))
    return result.assign_attrs(cube.attrs)


def _header_for(array: xr.DataArray, header: Any) -> fits.Header:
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
    for number, dim in enumerate(reversed(array.dims), 1):
        role, ctype = _NAMED_AXES.get(str(dim).lower(), ("", ""))
        if not ctype or dim not in array.coords:
            if role:
                header[f"CTYPE{number}"], header[f"CDELT{number}"] = _BARE_AXES[role], 1.0
            continue
        start, step = regular(array[dim], 360 if role == "x" else np.inf)
        unit = parse_unit(str(array[dim].attrs.get("units", "" if role == "z" else "deg")))
        if not unit or unit == u.one:
            raise CubeflowError(f"the coordinate {dim!r} needs a 'units' attribute, such as 'MHz' or 'km/s'")
        reference = 0.0 if role == "y" else start  # referred to the equator, CAR is linear in both axes
        values = (ctype, unit.to_string("fits"), step, reference, 1 + (reference - start) / step)
        keys = (f"{key}{number}" for key in ("CTYPE", "CUNIT", "CDELT", "CRVAL", "CRPIX"))
        header.update(dict(zip(keys, values, strict=True)))
    return header


def _fit_to_header(array: xr.DataArray, header: fits.Header, axes: tuple[int, int, int]) -> xr.DataArray:
    """Drop the degenerate axes and order the rest as (z, y, x)."""
    numbers = list(range(header["NAXIS"], 0, -1))
    if array.ndim == 3:
        numbers = [number for number in numbers if number in axes]
    expected = tuple(header.get(f"NAXIS{n}", size) for n, size in zip(numbers, array.shape, strict=False))
    if len(numbers) != array.ndim or expected != array.shape:
        raise CubeflowError(
            f"the header describes shape {expected}, but the data have {array.shape}: "
            "call open_cube on the whole array first, and slice the result"
        )
    dims = dict(zip(numbers, array.dims, strict=True))
    extra = [dim for number, dim in dims.items() if number not in axes]
    if any(array.sizes[dim] > 1 for dim in extra):
        raise CubeflowError(f"select one plane along {extra} first: the data have shape {array.shape}")
    return array.squeeze(extra, drop=True).transpose(*(dims[number] for number in axes))


def regular(coordinate: xr.DataArray, period: float = np.inf) -> tuple[float, float]:
    """The first value and the step of an evenly spaced coordinate."""
    values = np.asarray(coordinate, float)
    values = values if period == np.inf else np.unwrap(values, period=period)
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else 1.0
    if not step or not np.allclose(np.diff(values), step, rtol=0.02, atol=0):
        raise CubeflowError(
            f"the coordinate {coordinate.name!r} is not evenly spaced: "
            "blank voxels with `where` instead of dropping them, and bin with boundary='trim'"
        )
    return float(values[0]), float(step)
