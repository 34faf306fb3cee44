"""A run's folder as a `Result`."""

import json
import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.io.arrays import read_archive
from cubeflow.io.open import open_cube
from cubeflow.io.store import read_mark
from cubeflow.model import catalog as schema
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise
from cubeflow.model.sky import column, need_columns, sky_names
from cubeflow.ops.weights import correct_primary_beam, relative_noise
from cubeflow.pipelines import folder
from cubeflow.pipelines.result import LINES, MASKS, NOISE, Result
from cubeflow.pipelines.settings import READING

log = logging.getLogger("cubeflow")
_COMPANIONS = ("weights", "gain", "primary_beam")


def open_run(run: str | os.PathLike[str], cube: Any = None, **moved: Any) -> Result:
    """Open what `find` saved in a folder. No voxel is read.

    A run whose cube is gone, or that kept no masks, still opens: what needs them says so when asked for.

    Parameters
    ----------
    run : path
    cube : path or cube, optional
        What was given to `find`, if it has moved or was not a file. The run's overrides apply to a path.
    weights, gain, primary_beam : optional
        Likewise.

    Returns
    -------
    Result
    """
    if unknown := sorted(set(moved) - set(_COMPANIONS)):
        raise CubeflowError(f"open_run has no option {unknown[0]!r}")
    result = open_tables(run)
    path, record = Path(run).expanduser(), result.record
    masks, noise = (_load(path / name, read_archive) for name in (MASKS, NOISE))
    if masks is not None and not _belong(masks, result.catalog):
        log.warning("%s does not belong to the catalogue beside it, and is not used", path / MASKS)
        masks = noise = None
    result = replace(result, masks=masks, noise=noise)
    settings = record.get("settings", {}) | {name: v for name, v in moved.items() if v is not None}
    try:
        found = _input(path, record) if cube is None else cube
        opened = _open(found, settings, is_store=cube is None and Path(found).is_dir())
        _check(opened, result)
        return _with_companions(result, opened, settings)
    except CubeflowError as error:
        if cube is not None:
            raise error.about(cube) from None
        return replace(result, absent=str(error))


def open_tables(run: str | os.PathLike[str]) -> Result:
    """A run's catalogue, lines and record alone."""
    path = Path(run).expanduser()
    if not (path / folder.CATALOG).is_file():
        cause = f"it holds no {folder.CATALOG}" if path.is_dir() else "there is no such folder"
        raise CubeflowError(f"{run} is not a run from `find`: {cause}")
    catalog, record = _load(path / folder.CATALOG, _table), _load(path / folder.RECORD, _record) or {}
    lines = _load(path / LINES, _table) if "n_lines" in catalog.colnames else None
    return Result(catalog, None, None, None, lines, path, record)


def _load(path: Path, read: Any) -> Any:
    try:
        with path.open("rb") as file:
            return read(file)
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise CubeflowError(f"{path}: cannot read it: {cause}") from None


def _table(file: Any) -> Table:
    table = Table.read(file.read().decode("utf-8-sig").splitlines(), format="ascii.ecsv")
    if table.meta.get("format_version", 1) > schema.FORMAT_VERSION:
        raise CubeflowError("it needs a newer cubeflow")
    need_columns(table, ("x", "y", "z"), "a run")
    return table


def _record(file: Any) -> dict[str, Any]:
    record = json.load(file)
    if not isinstance(record, dict) or record.get("format_version", 1) > folder.FORMAT_VERSION:
        raise CubeflowError("it needs a newer cubeflow")
    return record


def _belong(masks: Masks, catalog: Table) -> bool:
    """Whether each row's `id` names a mask of its size. Rows may have been dropped or sorted."""
    ids = column(catalog, "id")
    if not ((ids >= 1) & (ids <= len(masks))).all():
        return False
    return not (abs(masks.voxels[ids.astype(int) - 1] - column(catalog, "n_voxels")) > 0).any()


def _input(run: Path, record: dict[str, Any]) -> Path:
    """The store, which is quicker to cut from, or else the file, also if it has moved with the run."""
    given = record.get("input", {})
    if record.get("store"):
        for store in (run / folder.STORE, Path(record["store"])):
            mark = read_mark(store) or {}
            if mark.get("complete") and given.items() <= (mark.get("origin") or {}).items():
                return store
    if "path" not in given:
        raise CubeflowError("the cube that was searched was not a file")
    path = Path(given["path"])
    found = next((each for each in (path, run / path.name, run.parent / path.name) if each.exists()), None)
    if found is None:
        raise CubeflowError(f"{path} is no longer there")
    now = folder.identify(found)
    if found.is_file() and (now["bytes"], now["modified_ns"]) != (given["bytes"], given["modified_ns"]):
        log.warning("%s has been modified or copied since the search; products show it as it is now", found)
    return found


def _open(source: Any, settings: dict[str, Any], is_store: bool) -> xr.DataArray:
    if not isinstance(source, str | os.PathLike):
        return open_cube(source)
    reading = {name: settings.get(name) for name in READING}
    if isinstance(beam := reading["beam"], str) and beam.startswith(("Beam", "[")):  # an object, as text
        reading["beam"] = re.findall(r"\d[\d.e+-]*(?: (?:arcsec|deg))?", beam)
    if is_store and read_mark(Path(source)) is not None:
        reading |= {"hdu": None, "stokes": None, "cards": None}
    return open_cube(source, **reading)


def _check(cube: xr.DataArray, result: Result) -> None:
    """Refuse a cube in which the catalogue's pixels are other places."""
    if (shape := getattr(result.noise, "shape", cube.shape)) != cube.shape:
        raise CubeflowError(f"the run searched a cube of shape {shape}, and this has {cube.shape}")
    geometry, catalog = Geometry.of(cube), result.catalog
    x, y, z = (column(catalog, axis) for axis in "xyz")
    shifts = [np.log(column(catalog, "freq", u.Hz) / geometry.frequency(z)) * 1e7]
    if geometry.wcs.has_celestial and len(catalog):
        world = (column(catalog, name, u.deg) for name in sky_names(catalog))
        shifts += list(np.subtract(geometry.wcs.celestial.wcs_world2pix(*world, 0), [x, y]))
    moved = (abs(np.array(shifts)) > 0.5).any(0)
    if len(catalog) and moved.mean() > 0.5:  # a few rows may have been edited
        raise CubeflowError("the cube's coordinates are not those of the cube that was searched")


def _with_companions(result: Result, cube: xr.DataArray, settings: dict[str, Any]) -> Result:
    """Divide by the primary beam and restore the noise's pattern, as `find` did."""
    files = {}
    for name in _COMPANIONS:
        value = settings.get(name)
        if isinstance(value, dict) and "path" not in value:
            raise CubeflowError(f"the run's {name} was not a file, so `open_run` needs it as {name}=")
        files[name] = value["path"] if isinstance(value, dict) else value
    weights, gain, beam = files.values()
    if beam is not None:
        cube, gain = correct_primary_beam(cube, beam), beam if weights is None else None
    noise = result.noise
    if isinstance(noise, Noise):
        noise = replace(noise, relative=relative_noise(cube, weights, gain))
    return replace(result, cube=cube, noise=noise)
