"""The runs behind a joint catalogue: their names, and how its record finds them again."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.run.folder.files import read_record
from cubeflow.run.result import Result

CUBES = "cubes"  # in a joint run's folder, the folder of the runs that it made
_SUFFIXES = re.compile(r"(\.(fits?|gz|bz2|xz|fz|zarr|image|im))+$", re.IGNORECASE)


def names_for(sources: Sequence[Any]) -> list[str]:
    """Distinct names that serve as folders: the files' own, or else with their folders', or else numbered."""
    paths = [PurePosixPath(each.absolute) if isinstance(each, Location) else None for each in sources]
    if repeated := [path for path, count in Counter(filter(None, paths)).items() if count > 1]:
        raise CubeflowError(f"{repeated[0]} is given twice")
    for depth in (1, 2):
        names = [
            re.sub(r"[^\w.-]+|^\W+", "_", _SUFFIXES.sub("", "-".join(path.parts[-depth:])))[-80:] or "_"
            if path
            else f"cube-{number}"
            for number, path in enumerate(paths, 1)
        ]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]


def entry_for(run: Location | None, joint: Location | None) -> dict[str, Any]:
    """What a joint run's record says of one of its runs."""
    if run is None:
        return {}
    entry = {"path": run.absolute, "catalog_crc32": read_record(run).get("catalog_crc32")}
    if joint is not None and run.is_local and joint.is_local:
        entry["relative"] = os.path.relpath(run.url, joint.url)
    elif joint is not None and run.url.startswith(f"{joint.url}/"):
        entry["relative"] = run.url.removeprefix(f"{joint.url}/")
    return entry


def locate(name: str, entry: dict[str, Any], joint: Location) -> Location:
    """A run's folder, also if it has moved along with the joint one."""
    places = [joint / entry["relative"]] if "relative" in entry else []
    for place in places + ([Location(entry["path"])] if "path" in entry else []):
        if read_record(place):
            return Location(place.url) if place.is_local else place
    raise CubeflowError(
        f"the run of {name} {'is no longer at ' + entry['path'] if entry else 'was not saved'}"
    )


def why_outdated(name: str, entry: dict[str, Any], joint: Location) -> str | None:
    """None if a run is as it was when it was merged."""
    if read_record(locate(name, entry, joint)).get("catalog_crc32") == entry["catalog_crc32"]:
        return None
    return (
        f"the run of {name} has been searched again or repaired: bring {joint} up to date, "
        f"with `cubeflow merge {joint} -o {joint} --overwrite`"
    )


def light(run: Result) -> Result:
    """A saved run without its masks and its noise model, which would add up over a survey."""
    return run if run.folder is None else replace(run, masks=None, line_masks=None, noise=None, selfi=None)
