"""What was made from a run's catalogue, in its folder. A new search renumbers the sources, so it must go."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from cubeflow.io.storage.location import Location
from cubeflow.run.folder import ledger

_OLD_LEDGER = "derived.json"  # version 1, which holds only sizes
# These are known by name, in a run that has no ledger too.
_USUAL = re.compile(
    r"report\.html|products/(mask|moment[012](_err)?|peak|snr|column_density|white|sources/source-\d+)\.fits"
    r"|score_(matches|completeness|purity|calibration|errors|redshifts)\.ecsv"
    r"|inject(\.png|_(sources|by_flux|by_width|by_size)\.ecsv)"
)


def name_within(run: Location | None, place: Location) -> str | None:
    """The name of a place relative to the run's folder, if it lies within that."""
    if run is None or not place.url.startswith(inside := f"{run.url}/"):
        return None
    return place.url.removeprefix(inside)


def note(run: Location | None, file: Location) -> None:
    """Enter a new file in the run's ledger, if it lies within its folder."""
    if run is not None and (name := name_within(run, file)):
        ledger.update(run, [name], is_derived=True)


def outdated(run: Location, inputs: Collection[str], had_result: bool) -> list[str]:
    """The derived files by relative name, but for the new search's `inputs` and exports that were edited."""
    names = run.names()
    if "products" in names and not (run / "products").is_file():
        names += [f"products/{name}" for name in (run / "products").tree()]
    found = set(filter(_USUAL.fullmatch, names if had_result else ()))
    for name, entry in (ledger.read_ledger(run) or {}).items():
        if entry.is_derived and name not in found and ledger.is_unedited(run / name, entry.checksum):
            found.add(name)
    if sizes := _old_ledger(run):
        found |= {name for name, size in sizes.items() if ((run / name).info() or {}).get("size") == size}
        found.add(_OLD_LEDGER)
    return sorted(name for name in found if (run / name).absolute not in inputs)


def _old_ledger(run: Location) -> dict[str, int]:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        if (old := json.loads((run / _OLD_LEDGER).read_bytes()))["format_version"] == 1:
            return {name: size for name, size in old["bytes"].items() if ledger.is_inside(name)}
    return {}
