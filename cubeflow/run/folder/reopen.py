"""A run's folder as a `Result`."""

import logging
import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.seeing import Seeing
from cubeflow.core.sky_positions import column
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.archive import read_archive
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.dataset import is_served
from cubeflow.io.zarr.store import read_mark
from cubeflow.optical.noise.model import OpticalNoise, Sampling, Sky
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.selfi.saved_fit import SelfiFit
from cubeflow.radio.background.model import Continuum, Spots, Waves
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.weights import correct_primary_beam, noise_pattern, relative_noise
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.files import LINE_MASKS, MASKS, NOISE, ORIGIN, PEAKS, SELECTION, SELFI
from cubeflow.run.folder.landmarks import check_landmarks
from cubeflow.run.folder.run_tables import open_tables, parse_record, read_listed
from cubeflow.run.joint.members import CUBES, locate
from cubeflow.run.region.selection import Selection
from cubeflow.run.result import Result
from cubeflow.run.settings import READING

log = logging.getLogger("cubeflow")
# Saved runs name these classes and their fields, so renaming one takes a migration.
_ARCHIVED = (Masks, Noise, Continuum, Spots, Waves, OpticalNoise, Sampling, Sky, Seeing, Selection, LineMasks)
_COMPANIONS = ("weights", "noise_cube", "gain", "primary_beam")


def open_run(run: str | os.PathLike[str], cube: Any = None, **moved: Any) -> Result:
    """Open what `find` saved in a folder. No voxel is read.

    A run whose cube is gone, or that kept no masks, still opens: what needs them says so when asked for.

    Parameters
    ----------
    run : path or URL
    cube : path or cube, optional
        What was given to `find`, if it has moved or was not a file. The run's overrides apply to a path.
    weights, noise_cube, gain, primary_beam : optional
        Likewise.

    Returns
    -------
    Result

    Examples
    --------
    >>> import cubeflow, tempfile
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cubeflow.find(cube, folder)
    ...     cubeflow.open_run(folder, cube)
    <Result: 1 sources in a cube of (128, 64, 64)>
    """
    if unknown := sorted(set(moved) - set(_COMPANIONS)):
        raise CubeflowError(f"open_run has no option {unknown[0]!r}")
    result = open_tables(run)
    path, record = Location(run), result.record
    if CUBES in record:
        if cube is not None or moved:
            raise CubeflowError(f"{path} joins several cubes: put each beside its own run, or in its folder")
        runs = {name: partial(_open_member, name, entry, path) for name, entry in record[CUBES].items()}
        return replace(result, runs=runs)
    masks, line_masks, noise, peaks, selection = (
        read_listed(path, record, name, partial(read_archive, kinds=_ARCHIVED))
        for name in (MASKS, LINE_MASKS, NOISE, PEAKS, SELECTION)
    )
    if masks is not None and not _masks_match(masks, result.catalog):
        log.warning("%s does not belong to the catalogue beside it, and is not used", path / MASKS)
        masks = noise = None
    result = replace(
        result,
        masks=masks,
        line_masks=line_masks,
        selection=selection,
        noise=noise,
        peak_snr=None if peaks is None else np.asarray(peaks["snr"]),
    )
    if SELFI in record.get("files", ()):
        result = replace(result, selfi=_selfi_fit(path / SELFI))
    if "path" not in record.get("input", {}) and (origin := read_listed(path, record, ORIGIN, parse_record)):
        record = record | {
            "input": origin["input"],
            "settings": record.get("settings", {}) | origin["settings"],
        }
        result = replace(result, record=record)
    settings = record.get("settings", {}) | {name: v for name, v in moved.items() if v is not None}
    try:
        opened = _searched_cube(path, record) if cube is None else _open(cube, settings)
        whole = _as_searched(opened, result)
        if not record.get("region"):
            return _with_companions(path, result, whole, settings)
        if selection is None:
            raise CubeflowError(f"the run has lost {SELECTION}, which holds its region and flags")
        return _with_companions(
            path, result, selection.applied_to(whole), selection.cut(settings, whole.shape)
        )
    except (CubeflowError, OSError) as error:
        if cube is not None:
            raise CubeflowError(str(error)).about(cube) from None
        return replace(result, absent=str(error))


def _open_member(name: str, entry: dict[str, Any], joint: Location) -> Result:
    run = open_run(locate(name, entry, joint))
    if run.record.get("catalog_crc32") != entry["catalog_crc32"]:
        raise CubeflowError(
            f"the run of {name} has been searched again or repaired: bring {joint} up to date, "
            f"with `cubeflow merge {joint} -o {joint} --overwrite`"
        )
    return run


def _selfi_fit(file: Location) -> SelfiFit | None:
    """None if it cannot be read, since the rest of the run is usable without it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (path := Path(scratch, SELFI)).write_bytes(file.read_bytes())
            return SelfiFit.read(path)
        except (CubeflowError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).partition(": ")[2]
            log.warning("%s is not used: %s", file, cause)
            return None


def _masks_match(masks: Masks, catalog: Table) -> bool:
    """Whether each row's `id` names a mask of its size. Rows may have been dropped or sorted."""
    ids = column(catalog, "id")
    if not ((ids >= 1) & (ids <= len(masks))).all():
        return False
    return not (abs(masks.voxels[ids.astype(int) - 1] - column(catalog, "n_voxels")) > 0).any()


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


def _searched_cube(run: Location, record: dict[str, Any]) -> xr.DataArray:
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
    return _open(_locate_and_warn(run, given), record.get("settings", {}))


def _open(source: Any, settings: dict[str, Any]) -> xr.DataArray:
    if not isinstance(source, str | os.PathLike):
        return open_cube(source)
    reading = {name: settings.get(name) for name in READING}
    if isinstance(beam := reading["beam"], str) and beam.startswith(("Beam", "[")):  # an object, as text
        reading["beam"] = re.findall(r"-?\d[\d.e+-]*(?: (?:arcsec|deg))?", beam)
    place = Location(source)
    has_planes = not is_served(place) and (place.is_file() or (place / folder.CASA_VOXELS).exists())
    return open_cube(source, **reading | ({} if has_planes else {"hdu": None, "stokes": None}))


def _as_searched(cube: xr.DataArray, result: Result) -> xr.DataArray:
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


def _with_companions(run: Location, result: Result, cube: xr.DataArray, settings: dict[str, Any]) -> Result:
    """Divide by the primary beam and restore the noise's pattern, as `find` did."""
    files = {}
    for name in _COMPANIONS:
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
