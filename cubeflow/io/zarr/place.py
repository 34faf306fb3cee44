"""Where a store may be written, and how it replaces an earlier one without loss of anything else."""

import json
import re
from typing import Any

from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.io.storage.location import LOCK, PARTIAL, Location
from cubeflow.io.zarr.store import FORMAT_VERSION, ROOT, read_mark

STAGED = re.compile(rf"\{PARTIAL}-[0-9a-f]{{32}}")  # a file or a folder that cubeflow had not finished
_ARRAY_FILE = re.compile(r"zarr\.json|checksums\.json|c(/\d+)*|(c(/\d+)*/)?\.[^/]*")


def check_store(path: Location, overwrite: bool) -> None:
    """Raise, without writing, if a store could not go there."""
    check_replaceable(path, overwrite)
    if path.parent is None:  # its replacement is made beside it, which would be another bucket
        raise CubeflowError(f"{path}: a store needs a folder of its own, such as {path / 'cube.zarr'}")
    path.check_writable()


def check_replaceable(path: Location, overwrite: bool) -> bool:
    """Whether a whole store is there. Raises unless what is there may be replaced."""
    if (mark := read_mark(path)) is None:
        if path.is_file() or any(not name.startswith((LOCK, PARTIAL)) for name in path.names()):
            raise CubeflowError(
                f"{path} exists and is not a cubeflow store: choose another path, or delete it"
            )
        return False
    if mark.get("complete") and not overwrite:
        raise OutputExistsError(f"{path} exists: give --overwrite to replace it")
    files = path.tree()
    arrays = mark.get(
        "arrays", {name.removesuffix(f"/{ROOT}") for name in files if name.endswith(f"/{ROOT}")}
    )
    for name in sorted(name for name in files if name != ROOT and not name.startswith(".")):
        array, _, rest = name.partition("/")
        if array not in arrays or not _ARRAY_FILE.fullmatch(rest):
            stranger = path / (name if array in arrays else array)
            raise CubeflowError(f"{stranger} is no part of the store, and would be lost with it: move it")
    return bool(mark.get("complete"))


def set_mark(path: Location, **mark: Any) -> None:
    """Write the store's root, with these entries in its attribute `cubeflow`."""
    attributes = {"cubeflow": {"format_version": FORMAT_VERSION, **mark}}
    group = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    (path / ROOT).write_bytes(json.dumps(group, indent=2).encode())


def clear(path: Location, coming: list[str]) -> None:
    """Remove a store's arrays. Its mark lists them, and those `coming`, so that a rerun can finish this."""
    names = path.names()
    arrays = [name for name in names if name != ROOT and not name.startswith(".")]
    set_mark(path, complete=False, arrays=sorted({*arrays, *coming}))
    for name in [*arrays, *filter(STAGED.fullmatch, names)]:
        (path / name).remove()


def replacement_of(path: Location) -> Location:
    """Where the store is written that is to take the place of this one."""
    return (Location(path.url) if path.is_local else path).with_ending(PARTIAL)


def is_replacement(path: Location) -> bool:
    """Whether it is a conversion's leftover, and not a user's store of that name."""
    mark = read_mark(path)
    return mark is not None and bool(mark.get("is_replacement") or not mark.get("complete"))
