"""A run's folder: its catalogue, its record, and the store made for it."""

import json
import os
import platform
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.io.convert import convert
from cubeflow.io.open import open_cube
from cubeflow.io.store import read_mark
from cubeflow.model.errors import CubeflowError
from cubeflow.pipelines.settings import Settings

FORMAT_VERSION = 1
CATALOG, RECORD, STORE = "catalog.ecsv", "run.json", "cube.zarr"
_PACKAGES = ("cubeflow", "numpy", "scipy", "astropy", "xarray", "dask", "distributed", "zarr", "numba")


def prepare(folder: Path, overwrite: bool) -> None:
    """Fail now, and not after the search, if the result could not be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise CubeflowError(f"{folder}: cannot write the run there ({cause})") from None
    if not overwrite and any((folder / name).exists() for name in (CATALOG, RECORD)):
        raise CubeflowError(f"{folder} already holds a result: give --overwrite to replace it")


def identify(source: Any) -> dict[str, Any]:
    """Enough of an input to tell later whether it has changed."""
    if not isinstance(source, str | os.PathLike):
        return {"type": type(source).__name__, "shape": list(np.shape(source))}
    path = Path(source).expanduser().resolve()
    return {"path": str(path), "bytes": path.stat().st_size, "modified_ns": path.stat().st_mtime_ns}


def plain(value: Any) -> Any:
    """A value as JSON keeps it."""

    def text(item: Any) -> Any:
        return identify(item) if isinstance(item, Path) or np.ndim(item) > 1 else str(item)

    return json.loads(json.dumps(value, default=text))


def stored(cube: xr.DataArray, source: Any, store: Path, settings: Settings, overwrite: bool) -> xr.DataArray:
    """The cube in its store, which is reused only if it was made from this very file, read this way."""
    origin, mark = plain(identify(source) | settings.reading), read_mark(store) or {}
    if mark.get("complete") and "path" in origin and _given(mark.get("origin")) == _given(origin):
        return open_cube(store)
    return convert(cube, store, overwrite=overwrite, origin=origin)


def _given(origin: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (origin or {}).items() if value is not None}


def save(folder: Path, files: dict[str, Any], record: dict[str, Any], overwrite: bool) -> None:
    """Write the record, the other files and last the catalogue, each whole or not at all."""
    record = {
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        **record,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
    }
    prepare(folder, overwrite)  # another run may have finished here meanwhile
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
            Path(scratch, RECORD).write_text(json.dumps(plain(record), indent=2) + "\n", encoding="utf-8")
            for name, content in files.items():
                content.write(Path(scratch, name))
            for name in sorted([RECORD, *files], key=CATALOG.__eq__):
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise CubeflowError(f"{folder}: cannot save the result ({error.strerror})") from None
