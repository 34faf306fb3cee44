"""The coordinates that tie a cube's voxels to its header, whatever xarray has done to the cube.

`z`, `y` and `x` are the header's pixel numbers. Users replace, drop and rename those, so a copy of each
(`fits_z`, `fits_y`, `fits_x`) rides along with the voxels, and outranks it. The spectral coordinates
follow from the header, and a cube in which one disagrees with it is refused.
"""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.interpret import Description
from cubeflow.core.quantities import C_KMS

PIXEL_COORDS = {"z": "fits_z", "y": "fits_y", "x": "fits_x"}
_AXIS = "cubeflow_axis"  # an attribute of the coordinates that cubeflow made
_NAMES = {"z": "channel", "y": "row", "x": "column"}
_KINDS = {"freq": "FREQ", "velocity": "VELOCITY", "wavelength": "WAVE"}
_UNEVEN = 0.05  # in steps: how far an evenly spaced coordinate may lie from a straight line
_MISMATCH = 0.25  # in steps: how far a spectral coordinate may lie from the header's


def coordinates(description: Description, pixels: Mapping[str, np.ndarray]) -> dict[str, xr.Variable]:
    """Those of a cube whose voxels lie at these pixels of the header."""
    coords = {}
    for dim, values in pixels.items():
        coords[dim] = xr.Variable(dim, values, {"long_name": _NAMES[dim], _AXIS: dim}, {_AXIS: dim})
        coords[PIXEL_COORDS[dim]] = xr.Variable(dim, values, {"long_name": f"{_NAMES[dim]} of the header"})
    for name, (values, unit, label) in description.physical(pixels["z"]).items():
        coords[name] = xr.Variable("z", values, {"long_name": label, "units": unit, _AXIS: name})
    return coords


def with_loaded_coords(array: xr.DataArray) -> xr.DataArray:
    """The array with its coordinates along one axis in memory, although `chunk` makes them lazy too."""
    loaded = {}
    for name, each in array.coords.variables.items():
        if each.ndim == 1 and hasattr(each.data, "dask"):
            # These few numbers need no cluster, unless `persist` has left them on one, as futures.
            is_persisted = any(hasattr(task, "client") for task in each.data.dask.values())
            loaded[name] = each.compute(scheduler=None if is_persisted else "synchronous")
    return array.assign_coords(loaded) if loaded else array


def is_tracked(array: xr.DataArray) -> bool:
    """Whether any of an array's coordinates is one that cubeflow made."""
    coords = array.coords.variables
    return any(name in PIXEL_COORDS.values() or _AXIS in each.attrs for name, each in coords.items())


def spectral_names(cube: xr.DataArray) -> list[str]:
    """The spectral coordinates that cubeflow made."""
    coords = cube.coords.variables
    return [str(name) for name, each in coords.items() if each.attrs.get(_AXIS) == name not in PIXEL_COORDS]


def pixel_coordinate(array: xr.DataArray, axis: str) -> xr.Variable:
    """The coordinate that best tells the header's pixels along z, y or x, under any name of its dimension."""
    coords = {name: each for name, each in array.coords.variables.items() if each.ndim == 1}
    if PIXEL_COORDS[axis] in coords:
        return coords[PIXEL_COORDS[axis]]
    # Arithmetic drops the copy if the operands differ in it, as in `cube - cube[0]`.
    own = [each for each in coords.values() if each.attrs.get(_AXIS) == axis and not _is_renumbered(each)]
    if not is_tracked(array) and axis in coords:  # as in a store of version 1
        own = [coords[axis]]
    if not own or own[0].dtype.kind not in "fiu" or "units" in own[0].attrs:
        raise CubeflowError(
            f"the cube has lost the coordinates {axis} and {PIXEL_COORDS[axis]}, which place its "
            f"{_NAMES[axis]}s in the header: keep them, bin with `coarsen`, or give open_cube the header "
            "of the cube as it is"
        )
    return own[0]


def _is_renumbered(pixels: xr.Variable) -> bool:
    """Whether pixel numbers may have been computed from others, as by `groupby(cube.z // 2)`.

    That keeps their attributes and loses their encoding. So does `coarsen`, whose steps exceed 1.
    """
    is_binned = pixels.dtype.kind == "f" and (abs(np.diff(pixels.values)) > 1).all()
    return _AXIS not in pixels.encoding and not is_binned


def corrections(cube: xr.DataArray, description: Description) -> tuple[dict[str, xr.Variable], list[str]]:
    """The coordinates that a (z, y, x) cube lacks or has wrong, and the names of the wrong ones."""
    pixels = {dim: _continued(pixel_coordinate(cube, dim).values) for dim in PIXEL_COORDS}
    present, spectral = cube.coords.variables, spectral_names(cube)
    changes, wrong = {}, []
    for name, right in coordinates(description, pixels).items():
        own, is_pixels = present.get(name), "units" not in right.attrs
        if own is None or own.dims != right.dims:
            if own is None or is_pixels or name in spectral:
                changes[name] = right
            continue
        if is_pixels:
            is_right = own.dtype.kind in "fiu" and not (abs(own.values - right.values) > 1e-6).any()
        else:
            is_right = np.array_equal(own.values, right.values) or fits_spectrum(
                own.values, _KINDS[name], description, pixels["z"]
            )
            if not is_right and is_tracked(cube):  # a store of version 1 opens, whatever was added to it
                raise disagreement(name)
        if not is_right:
            changes[name] = right
            wrong.append(name)
        elif np.isnan(own.values).any() or (name in cube.dims and not _is_as_made(cube, name)):
            changes[name] = right
    return changes, wrong


def spectral_values(description: Description, z: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """What a user may compute from the header for these channels, in each convention, with its type."""
    hz, ratio = description.frequency(z), description.frequency_ratio(z)
    found = [("FREQ", hz), ("WAVE", C_KMS / hz)]
    found += [("WAVE", description.wavelength(z))] if description.is_optical else []
    found += [("VELOCITY", C_KMS * v) for v in (1 - ratio, 1 / ratio - 1, (1 - ratio**2) / (1 + ratio**2))]
    found += [(_KINDS[name], values) for name, (values, *_) in description.physical(z).items()]
    return [(kind, values) for kind, values in found if np.isfinite(values).any()]


def fits_spectrum(values: np.ndarray, kind: str, description: Description, z: np.ndarray) -> bool:
    """Whether a spectral coordinate says nothing against the header. Mere channel numbers say nothing."""
    if values.dtype.kind not in "fiu":
        return False
    rights = [right for each, right in spectral_values(description, z) if each == kind]
    counts = (np.sort(z), np.arange(len(z)), 1 + np.arange(len(z)))
    is_count = any(np.array_equal(np.sort(values), each) for each in counts)
    return not rights or is_count or any(_agree(values, right) for right in rights)


def disagreement(name: Hashable) -> CubeflowError:
    """The error for a spectral coordinate that is not the header's."""
    return CubeflowError(
        f"the coordinate {name} disagrees with the header. Either cubes with different headers were "
        "joined, or it was edited: drop it, or change the header with open_cube(cube, cards=...)"
    )


def _is_as_made(cube: xr.DataArray, dim: str) -> bool:
    """Whether a dimension's coordinate has its index, and both marks that `pixel_coordinate` looks for."""
    own = cube.coords.variables[dim]
    return dim in cube.xindexes and _AXIS in own.attrs and _AXIS in own.encoding


def _continued(pixels: np.ndarray) -> np.ndarray:
    """Evenly spaced pixel numbers, continued over the NaN with which `pad` and `reindex` add voxels."""
    if not 1 < len(known := np.flatnonzero(np.isfinite(pixels))) < len(pixels):
        return pixels
    step = (pixels[known[-1]] - pixels[known[0]]) / (known[-1] - known[0])
    return np.where(np.isnan(pixels), pixels[known[0]] + step * (np.arange(len(pixels)) - known[0]), pixels)


def _agree(own: np.ndarray, right: np.ndarray) -> bool:
    """Whether they are the same where both are known. A spectral coordinate may be in MHz, nm or m/s."""
    known = np.isfinite(own + right)
    own, right = own[known], right[known]
    if len(own) < 2:
        return True
    slack = _MISMATCH * abs(np.diff(right)).max()
    return bool((abs(in_scale_of(right, own) - right) <= slack + 1e-7 * abs(right)).all())


def in_scale_of(reference: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values times the power of ten that brings them nearest to the reference."""
    with np.errstate(all="ignore"):
        return values * 10 ** np.round(np.log10(np.nanmax(abs(reference)) / np.nanmax(abs(values))))


def is_even(values: np.ndarray) -> bool:
    """Whether values rise or fall in equal steps."""
    line, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return bool(
        np.isfinite(values).all() and (len(values) < 2 or (abs(values - line) < _UNEVEN * abs(step)).all())
    )


def start_and_step(values: np.ndarray, name: Hashable) -> tuple[float, float]:
    """Of the evenly spaced coordinate `name`."""
    if not is_even(values):
        raise uneven(name)
    return float(values[0]), float(values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else 1.0


def uneven(name: Hashable) -> CubeflowError:
    """The error for voxels that no header can describe."""
    return CubeflowError(
        f"the coordinate {name!r} is not evenly spaced: blank voxels with `where` instead of dropping them, "
        "bin with boundary='trim', and neither roll the coordinates nor join cubes with different headers"
    )
