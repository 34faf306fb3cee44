"""Merge finished runs into one catalogue."""

import logging
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.outputs import chosen, result_of
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.job import PathLike
from cubeflow.run.joint.across import remove_other_seams, search_seams
from cubeflow.run.joint.members import CUBES, entry_for, light, locate, names_for
from cubeflow.run.joint.tables import check_alike, joint_tables
from cubeflow.run.marks import marks_for
from cubeflow.run.result import RESULTS, Result

log = logging.getLogger("cubeflow")


def merge(
    runs: Sequence[Any],
    output: PathLike | None = None,
    *,
    marks: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Result:
    """Make one catalogue of several runs, with one row for each source.

    A source that several hold is taken from the cube in which it is whole and deepest. One that is whole in
    no radio cube is searched for again across their edges, and so is the join between two spectral windows.

    Parameters
    ----------
    runs : sequence of Result or path
        Sources that a run's own marks reject are left out. A joint run's folder stands for its runs.
    output : path or URL, optional
        A folder for the joint run. It refers to the others, which products and reports need.
    marks : path or False, optional
        On the joint catalogue; by default `marks.csv` in `output`, if it is there.
    overwrite : bool
        Replace an earlier result.
    progress : bool
        Show a bar for each stage that takes a while.

    Returns
    -------
    Result
        Its catalogue has the columns `cube`, `cube_id` and `seen_in`. `by_cube` gives the cubes and masks.

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 96), [{"x": 48, "y": 20, "z": 64, "flux": 300}])
    >>> runs = [cubeflow.find(part, min_reliability=0.9) for part in (cube[..., :72], cube[..., 24:])]
    >>> cubeflow.merge(runs).catalog["seen_in"].tolist()
    ['cube-1 cube-2']
    """
    started, place = time.monotonic(), None if output is None else Location(output)
    runs = [runs] if isinstance(runs, str | os.PathLike | Result) else runs
    sources = [each for run in runs for each in _plain_runs(run)]
    if not sources:
        raise CubeflowError("there are no runs to merge")
    folders = [each.folder if isinstance(each, Result) else each for each in sources]
    if place is not None and place.url in {each.url for each in folders if each is not None}:
        raise CubeflowError(f"{place} is one of the runs: give the joint run a folder of its own")
    with folder.locked_folder(place, overwrite) as check:
        marks = marks_for(place, marks)
        named = {name: _opened(each) for name, each in zip(names_for(folders), sources, strict=True)}
        return joined(named, place, marks, progress, check, started)


def _plain_runs(run: Any) -> list[Any]:
    if not isinstance(run, str | os.PathLike):
        if result_of(run).runs is not None:
            raise CubeflowError("give a joint run as its folder, or give the runs that it was made from")
        return [run]
    if not (entries := folder.read_record(place := Location(run)).get(CUBES)):
        return [place]
    return [locate(name, entry, place) for name, entry in entries.items() if not entry.get("is_seam")]


def _opened(run: Any) -> Result:
    return light(chosen(result_of(run), None, False, None))


def joined(
    runs: Mapping[str, Result], place: Location | None, marks: Any, progress: bool, check: Any, started: float
) -> Result:
    """The joint result of runs by name. It is saved in `place`, if that is given, whose lock is `check`."""
    check_alike({name: (run.domain, run.catalog.meta) for name, run in runs.items()})
    first = next(iter(runs.values()))
    seams = search_seams(runs, place, progress) if first.domain == "radio" else {}
    everything, tables = {**runs, **seams}, joint_tables({**runs, **seams}, seams)
    openers = {
        name: partial(replace, run) if run.folder is None else partial(_reopened, run)
        for name, run in everything.items()
    }
    result = RESULTS[first.domain](**tables, runs=openers)  # type: ignore[arg-type]
    result = result if marks is None else result.marked(marks)
    if place is None:
        return result
    settings = [run.record.get("settings", {}) for run in runs.values()]
    record = {
        "input": {},
        CUBES: {n: entry_for(run.folder, place) | {"is_seam": n in seams} for n, run in everything.items()},
        "inputs": [path for run in runs.values() for path in folder.inputs_of(run.record)],
        "settings": {k: v for k, v in settings[0].items() if all(each.get(k) == v for each in settings)},
        "sources": len(result.catalog),
        "seconds": round(time.monotonic() - started, 2),
    }
    if _is_edited(place):
        log.warning("what was added to the earlier catalogue, as by `match` or `lines`, is not carried over")
    record = folder.save(place, result.files, record, check)
    remove_other_seams(place, seams)
    return replace(result, folder=place, record=record)


def _is_edited(place: Location) -> bool:
    recorded, catalog = folder.read_record(place).get("catalog_crc32"), place / folder.CATALOG
    return catalog.is_file() and zlib.crc32(catalog.read_bytes()) != recorded


def _reopened(run: Result) -> Result:
    """With the masks and the noise model that `light` dropped."""
    assert run.folder is not None
    saved = open_run(run.folder)
    return saved if saved.cube is not None else replace(saved, cube=run.cube)
