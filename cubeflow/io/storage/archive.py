"""Keep a search's masks and noise model in a run's folder, as NumPy archives without pickles."""

import dataclasses
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.errors import CubeflowError

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Archive:
    """A dataclass of arrays, numbers, tables and other such dataclasses. Lazy cubes in it are left out."""

    content: Any

    def write(self, path: Path) -> None:
        """Each array is named by its path, such as `peaks/snr`, and `type` names each level's kind."""
        arrays = {"format_version": FORMAT_VERSION, **dict(_flatten(self.content, ""))}
        with zipfile.ZipFile(path, "w", compresslevel=1) as archive:
            for name, value in arrays.items():
                # Measured values hardly compress, and masks do.
                archive.compression = (
                    zipfile.ZIP_STORED if np.asarray(value).dtype.kind == "f" else zipfile.ZIP_DEFLATED
                )
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, np.asarray(value), allow_pickle=False)


def _flatten(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Table):
        kind, parts = "Table", dict(value.columns)
    elif dataclasses.is_dataclass(value):
        kind, parts = (
            type(value).__name__,
            {f.name: getattr(value, f.name) for f in dataclasses.fields(value)},
        )
    elif isinstance(value, tuple):
        kind, parts = "tuple", {"items": np.array(value)}
    else:
        yield prefix.removesuffix("/"), value
        return
    yield f"{prefix}type", kind
    for name, part in parts.items():
        if part is not None and not isinstance(part, xr.DataArray):
            yield from _flatten(part, f"{prefix}{name}/")


def read_archive(file: IO[bytes], kinds: Iterable[type]) -> Any:
    """What an `Archive` held. `kinds` are the dataclasses that it may name."""
    try:
        with np.load(file) as archive:
            arrays = dict(archive)
        if (version := int(arrays.pop("format_version"))) > FORMAT_VERSION:
            raise CubeflowError(f"it has format version {version}, which needs a newer cubeflow")
        return _build(arrays, "", {kind.__name__: kind for kind in kinds})
    except CubeflowError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
        raise CubeflowError("it is damaged") from None


def _build(arrays: dict[str, np.ndarray], prefix: str, kinds: dict[str, type]) -> Any:
    if (value := arrays.get(prefix.removesuffix("/"))) is not None:
        return value if value.ndim else value.item()
    names = dict.fromkeys(key.removeprefix(prefix).split("/")[0] for key in arrays if key.startswith(prefix))
    parts = {name: _build(arrays, f"{prefix}{name}/", kinds) for name in names}
    kind = parts.pop("type")
    if kind == "tuple":
        return tuple(parts["items"].tolist())
    return Table(parts) if kind == "Table" else kinds[kind](**parts)
