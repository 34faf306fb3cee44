"""Turn a task's result into bytes and back. Unlike pickle, reading them calls nothing that they name."""

import enum
import io
import sys
from typing import Any

import msgpack
import numpy as np

_TUPLE, _ARRAY, _SCALAR, _RECORD = range(4)


def pack(value: Any) -> bytes:
    """Raises TypeError for anything but plain values, arrays, and cubeflow's records of them."""
    return bytes(msgpack.packb(value, default=_encode, strict_types=True))


def unpack(data: bytes) -> Any:
    """Raises ValueError or TypeError for bytes that `pack` did not make."""
    return msgpack.unpackb(data, ext_hook=_decode, strict_map_key=False)


def _encode(value: Any) -> Any:
    kind = type(value)
    if kind is tuple:
        return msgpack.ExtType(_TUPLE, pack(list(value)))
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        np.lib.format.write_array(file := io.BytesIO(), np.asarray(value), allow_pickle=False)
        return msgpack.ExtType(_ARRAY if kind is np.ndarray else _SCALAR, file.getvalue())
    if isinstance(value, enum.IntFlag):
        return int(value)
    if _record_type(kind.__module__, kind.__name__) is kind:
        fields = list(value) if isinstance(value, tuple) else vars(value)
        return msgpack.ExtType(_RECORD, pack([kind.__module__, kind.__name__, fields]))
    raise TypeError(f"cannot pack a {kind.__name__}")


def _decode(code: int, data: bytes) -> Any:
    if code == _TUPLE:
        return tuple(unpack(data))
    if code in (_ARRAY, _SCALAR):
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        return array if code == _ARRAY else array[()]
    module, name, fields = unpack(data)
    if (kind := _record_type(module, name)) is None:
        raise ValueError(f"{module}.{name} is not a record of cubeflow's")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields)
    record = object.__new__(kind)
    vars(record).update(fields)
    return record


def _record_type(module: str, name: str) -> type | None:
    """A named tuple or dataclass from a module of cubeflow that is already loaded."""
    if not str(module).startswith("cubeflow.") or module not in sys.modules:
        return None
    kind: Any = vars(sys.modules[module]).get(name)
    is_own = type(kind) is type and kind.__module__ == module
    return kind if is_own and (hasattr(kind, "_fields") or hasattr(kind, "__dataclass_fields__")) else None
