"""A run's folder: its catalogue, its record, and the files that go with them."""

import json
import logging
import os
import platform
import tempfile
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.io.storage.journal import cannot_write, discard
from cubeflow.io.storage.location import PARTIAL, Location
from cubeflow.io.storage.lock import locked
from cubeflow.io.storage.outage import cannot
from cubeflow.io.tables.ecsv import ecsv_bytes
from cubeflow.io.tables.positions import CATALOG
from cubeflow.io.zarr.dataset import is_served
from cubeflow.io.zarr.place import STAGED
from cubeflow.io.zarr.store import ROOT
from cubeflow.optical.selfi.saved_fit import FILE as SELFI
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder import derived, ledger
from cubeflow.run.settings import method_of, science

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 2
RECORD, STORE = "run.json", "cube.zarr"
CHECKPOINTS = ".checkpoints"
CASA_VOXELS = "table.f0_TSM0"  # in the folder of a CASA image
PARTS, LINE_MASKS, SELECTION = "parts.ecsv", "line_masks.npz", "selection.npz"
LINES, MASKS, NOISE, PEAKS = "lines.ecsv", "masks.npz", "noise.npz", "peaks.npz"
ABSORPTION, APPLIED, ORIGIN = "absorption.ecsv", "applied_marks.ecsv", "cube.json"
_RESULT_FILES = {LINES, PARTS, ABSORPTION, MASKS, LINE_MASKS, NOISE, PEAKS, APPLIED, ORIGIN, SELFI, SELECTION}
OF_FILES = ("format_version", "files", "crc32", "catalog_crc32", "versions")  # what `save` adds to a record
_PACKAGES = ("cubeflow", "numpy", "scipy", "astropy", "xarray", "dask", "distributed", "zarr", "numba")


def prepare(folder: str | os.PathLike[str], overwrite: bool, *, make: bool = True) -> None:
    """Fail now, and not after the search, if the result could not be saved."""
    folder = Location(folder)
    try:
        if folder.is_file():
            raise CubeflowError(f"{folder}: cannot write the run there (it is a file)")
        folder.check_writable()
        if make:
            folder.try_writing()
        names = folder.names()
    except OSError as error:
        raise cannot(folder, "write the run there", error) from None
    refuse_casa_image(folder, names)
    # A record with no catalogue is what a kill leaves while a result is being moved into place.
    if not overwrite and (CATALOG in names or (RECORD in names and not any(map(STAGED.fullmatch, names)))):
        raise OutputExistsError(f"{folder} already holds a result: give --overwrite to replace it")
    if not overwrite and RECORD not in names and (taken := _RESULT_FILES.intersection(names)):
        raise OutputExistsError(f"{folder / min(taken)} already exists: give --overwrite to replace it")


def refuse_casa_image(folder: Location, names: Collection[str]) -> None:
    """A CASA image is a folder, and is no place for outputs. `names` are those of its files."""
    if CASA_VOXELS in names:
        raise CubeflowError(f"{folder} is a CASA image: write to another folder")


@contextmanager
def locked_folder(folder: Location | None, overwrite: bool) -> Iterator[Callable[[], None]]:
    """Keep other runs out of a folder. Gives a function that raises if one has taken it over."""
    if folder is None:
        yield lambda: None
        return
    prepare(folder, overwrite)
    with ExitStack() as stack:
        try:
            check = stack.enter_context(locked(folder))
        except OSError as error:
            raise cannot_write(folder, "the run there", error) from None
        prepare(folder, overwrite)  # another run may have finished here meanwhile
        yield check


def identify(source: Any) -> dict[str, Any]:
    """Enough of an input to tell later whether it has changed."""
    if not isinstance(source, str | os.PathLike):
        shape = source.sizes.values() if isinstance(source, xr.Dataset) else np.shape(source)
        return {"type": type(source).__name__, "shape": list(shape)}
    path = Location(source)
    try:
        if not is_served(path) and path.is_file():
            return path.stamp()
        for name in (ROOT, CASA_VOXELS):
            if (path / name).exists():
                return (path / name).stamp() | {"path": path.absolute}
        if path.is_local and not path.exists():
            raise FileNotFoundError
        return {"path": path.absolute}  # without its time, which a run saved in it would change
    except FileNotFoundError:
        raise CubeflowError(f"{path}: no such file") from None
    except OSError as error:
        raise cannot(path, "read it", error) from None


def as_json(value: Any) -> Any:
    """A value as JSON keeps it."""

    def text(item: Any) -> Any:
        return identify(item) if isinstance(item, Path) or np.ndim(item) > 1 else str(item)

    return json.loads(json.dumps(value, default=text))


def recorded_settings(settings: FindOptions) -> dict[str, Any]:
    """The settings for a run's record, in which a file is what `identify` says of it."""

    def described(value: Any) -> Any:
        if isinstance(value, list):
            return [described(each) for each in value]
        return identify(value) if isinstance(value, Location) else value

    files = {name: described(value) for name, value in science(settings).items()}
    return dict(as_json(dict(settings) | files | {"method": method_of(settings)}))


def inputs_of(record: dict[str, Any]) -> list[str]:
    """The paths of the files from which a run was made."""
    settings = record.get("settings", {})
    named = [record.get("input"), *settings.values(), *(settings.get("flag") or ())]
    named += [each for each, _ in record.get("input", {}).get("pieces", ())]
    paths = [each["path"] for each in named if isinstance(each, dict) and "path" in each]
    return paths + record.get("inputs", [])


def save(
    folder: Location, files: dict[str, Any], record: dict[str, Any], check: Callable[[], None]
) -> dict[str, Any]:
    """Put a result in place, and give its whole record.

    Wherever there is a catalogue, the files beside it are whole and its own.
    """
    record = {
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **record,
        "files": sorted(files),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
    }
    staged = folder / f"{PARTIAL}-{uuid.uuid4().hex}"
    try:
        check()
        (staged / RECORD).write_bytes(b"")  # makes the folder
        record["crc32"] = {}
        with tempfile.TemporaryDirectory(dir=staged.url if folder.is_local else None) as scratch:
            for name, content in files.items():
                (staged / name).write_bytes(data := _bytes(content, Path(scratch, name)))
                record["crc32"][name] = zlib.crc32(data)
        record = as_json(record | {"catalog_crc32": record["crc32"][CATALOG]})
        record["crc32"][RECORD] = _record_crc(record)
        (staged / RECORD).write_bytes(f"{json.dumps(record, indent=2)}\n".encode())
        check()
        _clear(folder, files, record)
        for name in sorted([RECORD, *files], key=CATALOG.__eq__):
            (staged / name).move(folder / name)
        for name in filter(STAGED.fullmatch, folder.names()):
            (folder / name).remove()
        if not (folder / CHECKPOINTS).is_file():
            discard(folder / CHECKPOINTS)
    except OSError as error:
        raise cannot_write(folder, "the result", error) from None
    return record


def _bytes(content: Any, scratch: Path) -> bytes:
    if isinstance(content, Table):
        return ecsv_bytes(content)
    content.write(scratch)
    data = scratch.read_bytes()
    scratch.unlink()
    return data


def read_record(folder: Location) -> dict[str, Any]:
    """The content of `run.json`; nothing if `find` wrote no such file there."""
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError, KeyError, TypeError):
        record = json.loads((folder / RECORD).read_bytes())
        kinds = {"input": dict, "files": list, "crc32": dict}
        if "cubeflow" in record["versions"]:
            return dict(record) | {k: kind() for k, kind in kinds.items() if type(record.get(k)) is not kind}
    return {}


def _record_crc(record: dict[str, Any]) -> int:
    """Of all that a record holds, except this number itself."""
    others = {name: crc for name, crc in record["crc32"].items() if name != RECORD}
    return zlib.crc32(json.dumps(record | {"crc32": others}).encode())


def _clear(folder: Location, coming: Collection[str], new: dict[str, Any]) -> None:
    """Make room for a result. The earlier one is deleted only if it is unedited, and has no products.

    A repair is the user's own work, so neither what it starts from nor what it gives is ever deleted.
    """
    record, names = read_record(folder), folder.names()
    listed = [name for name in names if name in coming or name in record.get("files", ())]
    old = [name for name in dict.fromkeys([CATALOG, *listed, RECORD]) if name in names]

    def is_unedited(name: str) -> bool:
        if name not in record.get("crc32", ()) or not (folder / name).is_file():
            return False
        crc = _record_crc(record) if name == RECORD else zlib.crc32((folder / name).read_bytes())
        return bool(crc == record["crc32"][name])

    made = derived.outdated(folder, inputs_of(new), had_result=bool(record) or CATALOG in names)
    if made or (old and (record.get("repairs") or new.get("repairs"))) or not all(map(is_unedited, old)):
        earlier = ledger.set_aside(folder, sorted(dict.fromkeys(old + made), key=RECORD.__eq__))
        ledger.update(folder, made)
        log.warning("the earlier result, and what was made from it, is now in %s", earlier)
    else:
        for name in old:
            (folder / name).remove()
