"""Which files in a folder are cubeflow's own and unedited. Only those are ever deleted or replaced.

Any other file that is in the way moves to a new folder `earlier-N`. A result's checksums are in its
`run.json`, and those of other files in the folder's ledger.
"""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from cubeflow.io.storage.location import Location

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 2
LEDGER = ".cubeflow.json"
_MOST_READ = 2**26  # bytes


class Entry(NamedTuple):
    """What the ledger knows of a file."""

    checksum: int | str
    is_derived: bool  # from the catalogue in this folder


def checksum(file: Location) -> int | str:
    """A file's CRC-32. A large file or a folder goes by its size and times, as text, and is not read."""
    info = file.info() or {}
    if info.get("type") != "directory" and info.get("size", 0) <= _MOST_READ:
        return zlib.crc32(file.read_bytes())
    return f"{zlib.crc32(json.dumps(file.identity()).encode()):08x}"


def is_unedited(file: Location, recorded: object) -> bool:
    """Whether it is there, and has the `checksum` that was recorded."""
    try:
        return recorded is not None and checksum(file) == recorded
    except OSError:
        return False


def read_ledger(folder: Location) -> dict[str, Entry] | None:
    """By relative name. None if a file of the ledger's name is there and cannot be understood."""
    try:
        ledger = json.loads((folder / LEDGER).read_bytes())
        if ledger["format_version"] == FORMAT_VERSION:
            return {name: Entry(**each) for name, each in ledger["files"].items() if is_inside(name)}
    except FileNotFoundError:
        return {}
    except (IsADirectoryError, PermissionError, ValueError, KeyError, TypeError, AttributeError):
        pass
    return None


def is_inside(name: str) -> bool:
    """Whether a relative name stays within its folder."""
    return not {"", ".", ".."} & set(name.split("/"))


def update(folder: Location, names: Iterable[str], is_derived: bool = False) -> None:
    """Enter these files as they are now, and strike those of them that are gone."""
    # A user may own no more than a subfolder. A file that is left out here is never deleted.
    with suppress(OSError):
        if (entries := read_ledger(folder)) is None:
            return
        for name in names:
            try:
                entries[name] = Entry(checksum(folder / name), is_derived)
            except FileNotFoundError:
                entries.pop(name, None)
        files = {name: entry._asdict() for name, entry in entries.items()}
        if files:
            (folder / LEDGER).write_bytes(
                json.dumps({"format_version": FORMAT_VERSION, "files": files}).encode()
            )
        else:
            (folder / LEDGER).remove()


def keep_edited(folder: Location, names: Iterable[str]) -> list[str]:
    """Set aside those of these files that are not recorded, or are edited. Gives the others that exist."""
    recorded = {name: entry.checksum for name, entry in (read_ledger(folder) or {}).items()}
    is_own = {n: is_unedited(folder / n, recorded.get(n)) for n in names if (folder / n).exists()}
    if others := [name for name in is_own if not is_own[name]]:
        more = f", with {len(others) - 1} more" * (len(others) > 1)
        earlier = set_aside(folder, others)
        log.warning("%s may hold your own work, so it is now in %s%s", others[0], earlier, more)
    return [name for name in is_own if is_own[name]]


def remove_unedited(folder: Location, names: Sequence[str]) -> None:
    """Delete those of these files or folders that are as the ledger records them."""
    entries = read_ledger(folder) or {}
    own = [name for name in names if name in entries and is_unedited(folder / name, entries[name].checksum)]
    for name in own:
        (folder / name).remove()
    if own:
        update(folder, own)


@contextmanager
def replacing(folder: Location, names: Sequence[str], is_derived: bool = False) -> Iterator[None]:
    """Within this, these files may be written over or removed. Afterwards they are recorded."""
    keep_edited(folder, names)
    yield
    update(folder, names, is_derived)


def set_aside(folder: Location, names: Sequence[str]) -> Location:
    """Move files, in this order, to a new folder `earlier-N`, and give that."""
    taken = folder.names()
    earlier = folder / next(name for n in count(1) if (name := f"earlier-{n}") not in taken)
    parents = sorted({str(each) for name in names for each in PurePosixPath(name).parents} - {"."})

    def make(filesystem: Any, path: str) -> None:
        for parent in [] if filesystem.async_impl else ["", *parents]:  # an object store has no folders
            filesystem.makedirs(f"{path}/{parent}".rstrip("/"), exist_ok=True)

    def prune(filesystem: Any, path: str) -> None:
        for parent in [] if filesystem.async_impl else reversed(parents):
            with suppress(OSError):
                filesystem.rmdir(f"{path}/{parent}")

    earlier.call(make)
    for name in names:
        (folder / name).move(earlier / name)
    folder.call(prune)
    return earlier
