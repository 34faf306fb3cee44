"""Find a saved run's cube again, and open it as the search did."""

import logging
import os
import re
from dataclasses import replace
from typing import Any

import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.dataset import is_served
from cubeflow.io.zarr.store import read_mark
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.weights import correct_primary_beam, noise_pattern, relative_noise
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.landmarks import check_landmarks
from cubeflow.run.result import Result
from cubeflow.run.settings import READING

log = logging.getLogger("cubeflow")
COMPANIONS = ("weights", "noise_cube", "gain", "primary_beam")


def locate_input(run: Location, path: str) -> Location:
    """Where a run's input is: where it was, in the run's folder, or beside that."""
    name, causes = path.rpartition("/")[2], []
    for place in (Location(path), *(each / name for each in (run, run.parent) if each is not None)):
        try:
            if is_served(place) or place.exists():
                return place
        except CubeflowError as error:  # a run may be shared without the credentials for its input
            causes.append(str(error))
    raise CubeflowError(causes[0] if causes else f"{path} is no longer there")


def _locate_and_warn(run: Location, given: dict[str, Any]) -> Location:
    found = locate_input(run, given["path"])
    if folder.identify(found) != given | {"path": found.absolute}:
        log.warning("%s has been modified or copied since the search; products show it as it is now", found)
    return found


def searched_cube(run: Location, record: dict[str, Any]) -> xr.DataArray:
    """The store, which is quicker to cut from, or else the file, also if it has moved with the run."""
    given = {key: value for key, value in record.get("input", {}).items() if key != "pieces"}
    for store in (run / folder.STORE, Location(record["store"])) if record.get("store") else ():
        try:
            mark = read_mark(store) or {}
        except OSError:  # the file may be within reach
            continue
        origin, settings = mark.get("origin") or {}, record.get("settings", {})
        is_read_alike = all(origin.get(name) == settings.get(name) for name in READING)
        if mark.get("complete") and given.items() <= origin.items() and is_read_alike:
            return open_cube(store)
    if "path" not in given and record.get("store"):
        raise CubeflowError(f"its store, {record['store']}, is gone or is not as it was")
    if "path" not in given:
        raise CubeflowError("the cube that was searched was not a file")
    return open_as_recorded(_locate_and_warn(run, given), record.get("settings", {}))


def open_as_recorded(source: Any, settings: dict[str, Any]) -> xr.DataArray:
    """A file with the run's overrides, or the user's own cube as it is."""
    if not isinstance(source, str | os.PathLike):
        return open_cube(source)
    reading = {name: settings.get(name) for name in READING}
    if isinstance(beam := reading["beam"], str) and beam.startswith(("Beam", "[")):  # an object, as text
        reading["beam"] = re.findall(r"-?\d[\d.e+-]*(?: (?:arcsec|deg))?", beam)
    place = Location(source)
    has_planes = not is_served(place) and (place.is_file() or (place / folder.CASA_VOXELS).exists())
    return open_cube(source, **reading | ({} if has_planes else {"hdu": None, "stokes": None}))


def as_searched(cube: xr.DataArray, result: Result) -> xr.DataArray:
    """The cube, with the frequencies that the run had. An older run did not apply ALTRVAL or DRVAL."""
    try:
        _check(cube, result)
    except CubeflowError:
        _check(cube := open_cube(cube, cards={"SPECSYS": "TOPOCENT"}), result)
    return cube


def _check(cube: xr.DataArray, result: Result) -> None:
    """Refuse a cube in which the catalogue's pixels are other places."""
    recorded = result.record.get("landmarks")
    shape = tuple(recorded["shape"]) if recorded else getattr(result.noise, "shape", cube.shape)
    if shape != cube.shape:
        raise CubeflowError(f"the run searched a cube of shape {shape}, and this has {cube.shape}")
    if (geometry := Geometry.of(cube)).domain != result.domain:
        raise CubeflowError("of the cube and the run, one is optical and the other radio")
    check_landmarks(geometry, recorded, result.catalog)


def with_companions(run: Location, result: Result, cube: xr.DataArray, settings: dict[str, Any]) -> Result:
    """Divide by the primary beam and restore the noise's pattern, as `find` did."""
    files = {}
    for name in COMPANIONS:
        value = settings.get(name)
        if isinstance(value, dict) and "path" not in value:
            raise CubeflowError(f"the run's {name} was not a file, so `open_run` needs it as {name}=")
        try:
            files[name] = _locate_and_warn(run, value) if isinstance(value, dict) else value
        except CubeflowError as error:
            raise CubeflowError(f"its {name} must be put in the run's folder, since {error}") from None
    if files["primary_beam"] is not None:
        cube = correct_primary_beam(cube, files["primary_beam"])
    noise = result.noise
    if isinstance(noise, Noise):
        noise = replace(noise, relative=relative_noise(cube, **noise_pattern(files)))
    return replace(result, cube=cube, noise=noise)
