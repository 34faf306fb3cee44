"""What was made from a run's catalogue, in its folder. A new search renumbers the sources, so it must go."""

import json
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from cubeflow.io.storage.location import Location

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 1
LEDGER = "derived.json"
# These are known by name, in a run that has no ledger too.
_USUAL = re.compile(
    r"report\.html|products/(mask|moment[012]|moment0_err|white|sources/source-\d+)\.fits"
    r"|score_(matches|completeness|purity|calibration|errors|redshifts)\.ecsv"
    r"|inject(\.png|_(sources|by_flux|by_width|by_size)\.ecsv)"
)


def note(run: Location | None, sizes: Mapping[Location, int]) -> None:
    """Enter in the run's ledger those of these new files that lie within its folder."""
    if run is None:
        return
    inside = f"{run.url}/"
    if new := {
        file.url.removeprefix(inside): size for file, size in sizes.items() if file.url.startswith(inside)
    }:
        with suppress(OSError):  # the files are written, and a user may own no more than a subfolder
            ledger = {"format_version": FORMAT_VERSION, "bytes": _ledger(run) | new}
            (run / LEDGER).write_bytes(json.dumps(ledger, indent=0).encode())


def outdated(run: Location, inputs: Collection[str]) -> list[str]:
    """The derived files by relative name, but for the new search's `inputs` and exports that were edited."""
    names = run.names()
    if "products" in names and not (run / "products").is_file():
        names += [f"products/{name}" for name in (run / "products").tree()]
    found = set(filter(_USUAL.fullmatch, names))
    for name, size in _ledger(run).items():
        if name not in found and ((run / name).info() or {}).get("size") == size:
            found.add(name)
    return sorted(name for name in found if (run / name).absolute not in inputs)


def set_aside(run: Location, names: Sequence[str]) -> None:
    """Move files, in this order, to a new folder `earlier-N`. Any of them may hold a user's work."""
    taken = run.names()
    earlier = run / next(name for n in count(1) if (name := f"earlier-{n}") not in taken)
    folders = sorted({str(each) for name in names for each in PurePosixPath(name).parents} - {"."})

    def make(filesystem: Any, path: str) -> None:
        for folder in [] if filesystem.async_impl else ["", *folders]:  # an object store has no folders
            filesystem.makedirs(f"{path}/{folder}".rstrip("/"), exist_ok=True)

    def prune(filesystem: Any, path: str) -> None:
        for folder in [] if filesystem.async_impl else reversed(folders):
            with suppress(OSError):
                filesystem.rmdir(f"{path}/{folder}")

    earlier.call(make)
    for name in names:
        (run / name).move(earlier / name)
    run.call(prune)
    log.warning("the earlier result, and what was made from it, is now in %s", earlier)


def _ledger(run: Location) -> dict[str, int]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        sizes = json.loads((run / LEDGER).read_bytes())["bytes"]
        return {name: size for name, size in sizes.items() if ".." not in name.split("/")}
    return {}
