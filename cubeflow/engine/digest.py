"""Hash all that a task depends on, in a way that another process can repeat."""

import dataclasses
import hashlib
import pickle
import types
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box

# Code from anywhere else can be edited between two runs without its name or any version changing.
_KNOWN = {"cubeflow", "numpy", "scipy", "astropy", "builtins", "functools", "operator", "_operator"}
_KNOWN |= {"collections", "copyreg", "pathlib"}


@cache
def code_digest() -> str:
    """Of this installation's source code, which can differ where the version does not."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(file.read_text("utf-8") for file in files).encode()).hexdigest()[:12]


class Digester:
    """Gives equal values equal hashes, and None for one that holds a user's code or cannot be pickled.

    A file counts by what its `identity()` was when first met. Pickle only walks the value: nothing is
    stored or loaded.
    """

    def __init__(self) -> None:
        self._identities: dict[str, str | None] = {}

    def __call__(self, value: Any) -> str | None:
        total = hashlib.sha256(code_digest().encode())
        walker = _Walker(types.SimpleNamespace(write=total.update), 5)
        walker.fast, walker.identity = True, self._identity  # `fast` ignores which objects are shared
        try:
            walker.dump(value)
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError):
            return None
        return total.hexdigest()[:32]

    def _identity(self, place: Any) -> str | None:
        if place.url not in self._identities:
            self._identities[place.url] = self(place.identity())
        return self._identities[place.url]


class _Walker(pickle.Pickler):
    identity: Any

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Box:  # first, since a stage has thousands
            return list, (["box", *value],)
        value = getattr(value, "py_func", value) if callable(value) else value  # numba's wrapper
        if isinstance(value, type | types.FunctionType):
            if value.__module__.partition(".")[0] not in _KNOWN:
                raise pickle.PicklingError(value.__module__)
            if isinstance(value, type) or value.__module__ == "copyreg":
                return NotImplemented
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__module__, value.__qualname__, value.__code__.co_firstlineno, value.__defaults__]
            return tuple, ([*parts, cells],)
        if isinstance(value, str) and hasattr(value, "identity"):
            return tuple, ([self.identity(value)],)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return tuple, ([value.dtype.descr, value.shape, unrepeated(value).tobytes()],)
        if isinstance(value, np.generic):
            return tuple, ([value.dtype.str, value.tobytes()],)
        if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            kind = type(value)
            state = {k: v for k, v in vars(value).items() if type(getattr(kind, k, 0)) is not cached_property}
            return tuple, ([kind, state],)
        return NotImplemented


def unrepeated(array: np.ndarray) -> np.ndarray:
    """The array from which a broadcast one was made."""
    return array[(..., *(slice(None) if stride else slice(1) for stride in array.strides))]
