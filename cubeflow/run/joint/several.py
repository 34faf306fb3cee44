"""Search several cubes for one catalogue."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cubeflow.core.errors import SettingError
from cubeflow.core.options import spelled
from cubeflow.core.sky_columns import frames_of
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.origin import Origin
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.job import Job, PathLike
from cubeflow.run.joint.members import CUBES, light, names_for
from cubeflow.run.joint.merge import joined
from cubeflow.run.joint.pieces import find_pieces
from cubeflow.run.joint.tables import check_alike
from cubeflow.run.marks import marks_for
from cubeflow.run.region.selection import OutsideError
from cubeflow.run.result import Result
from cubeflow.run.search import search
from cubeflow.run.settings import APPLIED_TO_CUBE, changed, read_settings, science

log = logging.getLogger("cubeflow")
_OF_ONE_CUBE = ("weights", "gain", "primary_beam", "noise_cube", "psf", "mask")


def are_several(cubes: Any) -> bool:
    """Whether it is a list of cubes, and not one cube as nested lists."""
    return isinstance(cubes, list | tuple) and all(
        isinstance(c, str | os.PathLike) or np.ndim(c) != 2 for c in cubes
    )


def jobs_for(
    cubes: Sequence[Any], output: PathLike | None, store: Any, config: Any, options: Mapping[str, Any]
) -> dict[str, Job]:
    """A job for each cube by its name, with its folder within `output`. Every header is checked first."""
    options = changed(read_settings(options, config))
    if store is not None:
        raise SettingError(f"{spelled('store')} holds one cube: with several, each is kept in its own run")
    if named := [name for name in _OF_ONE_CUBE if name in options]:
        raise SettingError(
            f"{spelled(named[0])} describes one cube: search each with its own, and `merge` the runs"
        )
    sources = [Location(each) if isinstance(each, str | os.PathLike) else each for each in cubes]
    jobs = {}
    for name, source in zip(names_for(sources), sources, strict=True):
        try:
            job = Job.of(source, _folder_of(name, output), None, None, options)
            is_stored = isinstance(source, Location) or Origin.of(job.cube) is not None
            jobs[name] = job if is_stored else job.keeping_a_copy()  # `open_run` cannot be handed several
        except OutsideError:
            log.info("the region misses %s", name)
    if not jobs:
        raise SettingError(
            f"{spelled('region')} misses every cube" if sources else "there is no cube to search"
        )
    if any(job.selection for job in jobs.values()):
        log.info("any ranges of x, y and z count the pixels of each file by itself")
    check_alike({name: (job.geometry.domain, frames_of(job.geometry)) for name, job in jobs.items()})
    return jobs


def _folder_of(name: str, output: PathLike | None) -> Location | None:
    return None if output is None else Location(output) / CUBES / name


def search_several(
    jobs: dict[str, Job], output: PathLike | None, overwrite: bool, marks: Any, progress: bool
) -> Result:
    """`find` for the cubes of `jobs_for`."""
    started, place = time.monotonic(), None if output is None else Location(output)
    with folder.locked_folder(place, overwrite) as check:
        marks, runs = marks_for(place, marks), {}
        for name, job in _with_pieces_joined(jobs, output).items():
            if job.run is not None and _is_done(job) and not overwrite:
                runs[name] = light(open_run(job.run))
                continue
            log.info("searching %s", name)
            runs[name] = light(
                search(job, overwrite, False if marks is None else marks, progress, drop_rejected=False)
            )
        return joined(runs, place, marks, progress, check, started)


def _with_pieces_joined(jobs: dict[str, Job], output: PathLike | None) -> dict[str, Job]:
    jobs = dict(jobs)
    exact = {n: job for n, job in jobs.items() if job.selection is None or job.selection.wanted is None}
    for pieces in find_pieces({name: job.selected(job.cube) for name, job in exact.items()}):
        own = [jobs.pop(name) for name in pieces.cubes]
        first, *others = pieces.cubes
        name = f"{first}+{others[0] if len(others) == 1 else len(others)}"
        log.info("%s are parts of one cube, and are searched as one", ", ".join(pieces.cubes))
        options = {
            key: value for key, value in changed(own[0].settings).items() if key not in APPLIED_TO_CUBE
        }
        job = Job.of(pieces.whole(), _folder_of(name, output), None, None, options).keeping_a_copy()
        made_of = [[folder.identify(each.source), folder.recorded_settings(each.settings)] for each in own]
        jobs[name] = replace(job, pieces=pieces, made_of=made_of)
    return jobs


def _is_done(job: Job) -> bool:
    """Whether an interrupted search of several cubes had finished this one."""
    assert job.run is not None
    record, settings = folder.read_record(job.run), folder.recorded_settings(job.settings)
    sources = [each for each, _ in job.made_of] or [job.identity]
    return (
        (job.run / folder.CATALOG).is_file()
        and all("path" in each for each in sources)
        and record.get("input") == folder.as_json(job.identity)
        and all(record.get("settings", {}).get(name) == settings[name] for name in science(job.settings))
    )
