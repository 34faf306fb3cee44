"""Save records of arrays without pickle: as a NumPy archive in a run's folder, or packed for a checkpoint.

Both take a value apart with `_split`, and rebuild it with `_join`. Checkpoints hold too many small values
for a zip member each, so their container is msgpack.
"""

import dataclasses
import enum
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import msgpack
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.errors import CubeflowError

FORMAT_VERSION = 2
_ARRAY, _SCALAR, _RECORD = range(3)  # msgpack's extension codes


def _split(value: Any) -> dict[str, Any] | None:
    """The named parts of a table, a tuple or a dataclass; None for anything else."""
    if isinstance(value, Table):
        return dict(value.columns)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {"items": list(value)} if isinstance(value, tuple) else None


def _join(kind: Any, parts: dict[str, Any]) -> Any:
    if isinstance(kind, type) and issubclass(kind, tuple):
        items = parts["items"]
        return tuple.__new__(kind, items.tolist() if isinstance(items, np.ndarray) else items)
    return Table(parts) if kind is Table else kind(**parts)


@dataclasses.dataclass(frozen=True)
class Archive:
    """A dataclass of arrays, numbers, tables and other such dataclasses. Lazy cubes in it are left out."""

    content: Any

    def write(self, path: Path) -> None:
        """Each array is named by its path, such as `peaks/snr`, and `type` names each level's kind."""
        arrays = {"format_version": FORMAT_VERSION, **dict(_flatten(self.content, ""))}
        with zipfile.ZipFile(path, "w", compresslevel=1) as archive:
            for name, value in arrays.items():
                is_float = np.asarray(value).dtype.kind == "f"  # measured values hardly compress; masks do
                archive.compression = zipfile.ZIP_STORED if is_float else zipfile.ZIP_DEFLATED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, np.asarray(value), allow_pickle=False)


def _flatten(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if (parts := _split(value)) is None:
        yield prefix.removesuffix("/"), value
        return
    kind = next((each for each in (tuple, Table) if isinstance(value, each)), type(value))
    yield f"{prefix}type", kind.__name__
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
        return _build(arrays, "", {kind.__name__: kind for kind in (tuple, Table, *kinds)})
    except CubeflowError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
        raise CubeflowError("it is damaged") from None


def _build(arrays: dict[str, np.ndarray], prefix: str, kinds: dict[str, type]) -> Any:
    if (value := arrays.get(prefix.removesuffix("/"))) is not None:
        return value if value.ndim else value.item()
    names = dict.fromkeys(key.removeprefix(prefix).split("/")[0] for key in arrays if key.startswith(prefix))
    parts = {name: _build(arrays, f"{prefix}{name}/", kinds) for name in names}
    return _join(kinds[parts.pop("type")], parts)


def pack(value: Any) -> bytes:
    """Raises TypeError for anything but plain values, arrays, and cubeflow's records of them."""
    return bytes(msgpack.packb(value, default=_encode, strict_types=True))


def unpack(data: bytes) -> Any:
    """Raises ValueError, TypeError or KeyError for bytes that `pack` did not make."""
    return msgpack.unpackb(data, ext_hook=_decode, strict_map_key=False)


def _encode(value: Any) -> Any:
    kind = type(value)
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        parts = [np.lib.format.dtype_to_descr(value.dtype), list(value.shape), value.tobytes()]
        return msgpack.ExtType(_ARRAY if kind is np.ndarray else _SCALAR, pack(parts))
    if isinstance(value, enum.IntFlag):
        return int(value)
    if _record_type(kind.__module__, kind.__name__) is not kind:
        raise TypeError(f"cannot pack a {kind.__name__}")
    return msgpack.ExtType(_RECORD, pack([kind.__module__, kind.__name__, _split(value)]))


def _decode(code: int, data: bytes) -> Any:
    if code != _RECORD:
        dtype, shape, values = unpack(data)
        array = np.frombuffer(values, np.lib.format.descr_to_dtype(dtype)).reshape(shape).copy()
        return array if code == _ARRAY else array[()]
    module, name, parts = unpack(data)
    if (kind := _record_type(module, name)) is None:
        raise ValueError(f"{module}.{name} is not a record of cubeflow's")
    return _join(kind, parts)


def _record_type(module: str, name: str) -> type | None:
    """A tuple, or one of cubeflow's named tuples or dataclasses that runs no code when it is made."""
    if (module, name) == ("builtins", "tuple"):
        return tuple
    kind: Any = vars(sys.modules.get(module, sys)).get(name) if str(module).startswith("cubeflow.") else None
    if type(kind) is not type or kind.__module__ != module or hasattr(kind, "__post_init__"):
        return None
    return kind if issubclass(kind, tuple) or dataclasses.is_dataclass(kind) else None
