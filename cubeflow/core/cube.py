"""What makes a DataArray a cube.

A cube has dimensions (z, y, x), whose coordinates are 0-based pixels of the original header. That
header is an attribute of the scalar coordinate `fits_header`, which xarray carries through
arithmetic, slicing and binning. `as_cube` restores this form after any edit that leaves it determined.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits

from cubeflow.core.beams import numbered_beams, usable_beams
from cubeflow.core.coordinates import (
    PIXEL_COORDS,
    coordinates,
    corrections,
    pixel_coordinate,
    start_and_step,
    with_loaded_coords,
)
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import header_text
from cubeflow.core.header.interpret import interpret
from cubeflow.core.joins import HEADER as HEADER
from cubeflow.core.joins import with_header_index
from cubeflow.core.own_arrays import header_for, own_dims, own_pixels

DIMS = ("z", "y", "x")
VARIANCE = "variance"  # a (z, y, x) coordinate; searches use only its ratios, so scaling the data is safe
BEAM_COORDS = ("beam_major", "beam_minor", "beam_pa")  # along z; arcsec, arcsec, degrees
LONGEST_AXIS, MOST_VOXELS = 2_000_000, 4 * 10**12


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a size that only a damaged header has, before coordinates and tasks are made for it."""
    if max(shape, default=0) > LONGEST_AXIS or math.prod(shape) > MOST_VOXELS:
        raise CubeflowError(
            f"shape {tuple(shape)} is past the limit of {LONGEST_AXIS:,} along an axis, "
            f"or {MOST_VOXELS:.0e} voxels"
        )


def new_cube(data: Any, text: str, pixels: Mapping[str, np.ndarray] | None = None) -> xr.DataArray:
    """Wrap (z, y, x) data that lie at these `pixels` of the header `text`; by default at all of them."""
    pixels = pixels or {dim: np.arange(size) for dim, size in zip(DIMS, data.shape, strict=True)}
    coords: dict[str, Any] = coordinates(interpret(text), pixels)
    coords[HEADER] = ((), 0, {"cards": text})
    return with_header_index(xr.DataArray(data, coords, DIMS, "data", {"units": interpret(text).unit}))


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
    array = _as_array(data)
    if header is None and HEADER in array.coords:
        return _restored(array)
    text = header_text(header := header_for(array, header))
    description = interpret(text)
    array = _ordered(array, own_dims(array, description))
    cube = new_cube(array.data, text, pixels := own_pixels(array, description))
    if (variance := variance_of(array)) is not None:
        cube.coords[VARIANCE] = DIMS, variance.data, variance.attrs
    beams = None if description.is_optical else numbered_beams(header)
    if beams is not None and len(beams) == (description.shape[0] or len(cube)):
        cube = with_beams(cube, usable_beams(beams[pixels["z"].astype(int)]))
    return cube.assign_attrs(units=array.attrs.get("units", description.unit))


def _as_array(data: Any) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        # `reset_coords` turns a cube's coordinates into variables.
        data = data.set_coords({HEADER, VARIANCE, *BEAM_COORDS, *PIXEL_COORDS.values()} & set(data))
        cubes = [name for name, variable in data.data_vars.items() if variable.ndim >= 3]
        if len(cubes) != 1:
            raise CubeflowError(f"choose one variable of the Dataset; its cubes are {cubes}")
        data = (
            data[cubes[0]]
            if HEADER in data
            else data[cubes[0]].assign_attrs(data.attrs | data[cubes[0]].attrs)
        )
    if isinstance(data, u.Quantity):
        data = xr.DataArray(data.value, attrs={"units": data.unit.to_string()})
    if isinstance(data, fits.HDUList) or not (hasattr(data, "__array__") or isinstance(data, list | tuple)):
        raise CubeflowError(f"a cube is a path, an array or one image HDU, and not {type(data).__name__}")
    if np.ndim(data) < 3:
        raise CubeflowError(f"a cube needs three axes, and this {type(data).__name__} has {np.ndim(data)}")
    array = data if isinstance(data, xr.DataArray) else xr.DataArray(data)
    if not array.size:
        raise CubeflowError(
            f"the cube is empty, with shape {array.shape}: a slice in `sel` must overlap the coordinate, "
            "and run in its direction"
        )
    if array.dtype.kind not in "fiub":
        raise CubeflowError(f"a cube must hold real numbers, not {array.shape} of {array.dtype}")
    return with_loaded_coords(array)


def _restored(array: xr.DataArray) -> xr.DataArray:
    """An edited cube, with its dimensions and coordinates as `new_cube` gives them."""
    if "cards" not in (attrs := array.coords.variables[HEADER].attrs):
        raise CubeflowError(f"the coordinate {HEADER} has lost its cards: give the header again")
    array = with_header_index(array)
    cube = _ordered(array, dims := _dims_of(array))
    if dims != DIMS:
        names = dict(zip(dims, DIMS, strict=True))
        coords = {
            name: ([names[dim] for dim in each.dims], each.data, each.attrs)
            for name, each in cube.coords.variables.items()
        }
        cube = xr.DataArray(cube.data, coords, DIMS, cube.name, cube.attrs)
    changes, wrong = corrections(cube, interpret(attrs["cards"]))
    if wrong:
        note = f"went by the header, and not by the edited coordinate {' and '.join(wrong)}"
        changes[HEADER] = xr.Variable((), 0, attrs | {"notes": [*attrs.get("notes", ()), note]})
    return with_header_index(cube.assign_coords(changes) if changes else cube)


def _dims_of(array: xr.DataArray) -> tuple[Hashable, ...]:
    """What the dimensions z, y and x of an edited cube are now called."""
    dims = tuple(pixel_coordinate(array, axis).dims[0] for axis in DIMS)
    if len(set(dims)) < 3:
        raise CubeflowError(f"the cube's z, y and x have become the dimensions {dims}, and must be three")
    return dims


def _ordered(array: xr.DataArray, dims: tuple[Hashable, ...]) -> xr.DataArray:
    """With these dimensions, in this order. Others must have the length 1."""
    if array.dims == dims:
        return array
    extra = [dim for dim in array.dims if dim not in dims]
    if any(array.sizes[dim] > 1 for dim in extra):
        raise CubeflowError(f"select one plane along {extra} first: the data have shape {array.shape}")
    return array.squeeze(extra, drop=True).transpose(*dims)


def like(original: Any, cube: xr.DataArray) -> xr.DataArray:
    """Give a result the dimensions and coordinates of the user's own array, so that they can combine."""
    if not isinstance(original, xr.DataArray) or original.ndim != 3 or original.size != cube.size:
        return cube
    is_cube = HEADER in original.coords
    dims = _dims_of(original) if is_cube else own_dims(original, interpret(cards_of(cube)))
    if VARIANCE not in cube.coords:
        original = original.drop_vars(VARIANCE, errors="ignore")
    data = (
        cube.data
        if original.dims == dims
        else cube.data.transpose([dims.index(dim) for dim in original.dims])
    )
    result = original.copy(deep=False, data=data)
    return result.assign_attrs(cube.attrs)


def regular(coordinate: xr.DataArray) -> tuple[float, float]:
    """The first value and the step of an evenly spaced coordinate."""
    return start_and_step(np.asarray(coordinate, float), coordinate.name)
