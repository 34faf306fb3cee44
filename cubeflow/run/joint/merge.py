"""Merge finished runs into one catalogue."""

import json
import logging
import os
import time
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder import ledger
from cubeflow.run.folder.outputs import chosen, result_of
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.job import Job, PathLike
from cubeflow.run.joint.members import CUBES, entry_for, locate, names_for
from cubeflow.run.joint.seams import Seam, Survey
from cubeflow.run.joint.sightings import GRAZED, Sightings
from cubeflow.run.joint.tables import check_alike, joint_tables
from cubeflow.run.marks import marks_for
from cubeflow.run.result import RESULTS, Result
from cubeflow.run.search import search
from cubeflow.run.settings import OPTIONS, READING, changed

log = logging.getLogger("cubeflow")
_SEAM = "seam-"
# A seam is cut from cubes to which these have been applied.
_APPLIED = (*READING, "region", "flag", "flag_radius", "weights", "gain", "primary_beam", "noise_cube")
_OF_ONE_GRID = ("continuum_image", "positions", "workers", "scheduler")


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
    place = None if output is None else Location(output)
    runs = [runs] if isinstance(runs, str | os.PathLike | Result) else runs
    sources = [each for run in runs for each in _plain_runs(run)]
    if not sources:
        raise CubeflowError("there are no runs to merge")
    folders = [each.folder if isinstance(each, Result) else each for each in sources]
    if place is not None and place.url in {each.url for each in folders if each is not None}:
        raise CubeflowError(f"{place} is one of the runs: give the joint run a folder of its own")
    with nullcontext(lambda: None) if place is None else folder.locked_folder(place, overwrite) as check:
        marks = marks_for(place, marks)
        named = {name: _opened(each) for name, each in zip(names_for(folders), sources, strict=True)}
        return joined(named, place, marks, progress, check, time.monotonic())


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


def light(run: Result) -> Result:
    """A saved run without its masks and its noise model, which would add up over a survey."""
    return run if run.folder is None else replace(run, masks=None, line_masks=None, noise=None, selfi=None)


def joined(
    runs: Mapping[str, Result], place: Location | None, marks: Any, progress: bool, check: Any, started: float
) -> Result:
    """The joint result of runs by name. It is saved in `place`, if that is given, whose lock is `check`."""
    check_alike({name: (run.domain, run.catalog.meta) for name, run in runs.items()})
    first = next(iter(runs.values()))
    seams = dict(_seam_runs(runs, place, progress)) if first.domain == "radio" else {}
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
    record = folder.save(place, result.files, record, check)
    unused = [n for n in ledger.read_ledger(place) or () if n.startswith(f"{CUBES}/{_SEAM}")]
    ledger.remove_unedited(place, [name for name in unused if name.partition("/")[2] not in seams])
    return replace(result, folder=place, record=record)


def _reopened(run: Result) -> Result:
    """With the masks and the noise model that `light` dropped."""
    assert run.folder is not None
    saved = open_run(run.folder)
    return saved if saved.cube is not None else replace(saved, cube=run.cube)


def _seam_runs(
    runs: Mapping[str, Result], place: Location | None, progress: bool
) -> Iterator[tuple[str, Result]]:
    """A search of each seam by its name, with only the rows that no one cube holds whole."""
    names = list(runs)
    rows = Sightings.joined([Sightings.of(run, run.catalog, at) for at, run in enumerate(runs.values())])
    cut = np.flatnonzero(rows.best(rows.links()) & (rows.state >= GRAZED))
    searched = {n: run for n, run in runs.items() if run.record.get("settings", {}).get("method") != "mask"}
    if absent := [name for name, run in searched.items() if run.cube is None]:
        log.warning(
            "sources are not followed across the edges of %s, since %s",
            ", ".join(absent[:5]),
            runs[absent[0]].absent,
        )
    if len(cubes := {name: run.cube for name, run in searched.items() if run.cube is not None}) < 2:
        return
    survey, waiting = Survey(cubes), set(cut.tolist())

    def searched_across(seam: Seam) -> tuple[str, Result]:
        name, run = _search_seam(seam, runs, place, progress)
        own = Sightings.of(run, run.catalog, len(runs))
        mine, theirs = Sightings.joined([own, rows.only(cut)]).links()
        is_pair = mine < len(own.run)
        waiting.difference_update(
            cut[
                theirs[is_pair & (np.append(own.state, 0)[mine.clip(max=len(own.run))] < GRAZED)]
                - len(own.run)
            ].tolist()
        )
        wanted = np.isin(np.arange(len(own.run)), mine)
        if seam.junction is not None:
            wanted |= (run.catalog["z_min"] < seam.junction) & (seam.junction < run.catalog["z_max"])
        return name, light(run.select(wanted))

    yield from map(searched_across, survey.between_windows())
    firsts = np.searchsorted(rows.run, np.arange(len(runs)))
    for row in cut[np.argsort(rows.cost[cut], kind="stable")]:
        if row in waiting and (name := names[rows.run[row]]) in cubes:
            source = runs[name].catalog[row - firsts[rows.run[row]]]
            corners = [
                [source[f"{axis}_min"] for axis in "zyx"],
                [source[f"{axis}_max"] + 1 for axis in "zyx"],
            ]
            if seam := survey.around(name, Box.of(*np.subtract(corners, runs[name].start))):
                yield searched_across(seam)


def _search_seam(
    seam: Seam, runs: Mapping[str, Result], place: Location | None, progress: bool
) -> tuple[str, Result]:
    """With the settings of its base. Its name follows from what it is made of, so an earlier search serves."""
    records = [runs[name].record for name in (seam.base, *seam.others)]
    made_of = [
        [each["finished"], each["input"], each["crc32"].get(folder.NOISE)]
        if "crc32" in each
        else uuid.uuid4().hex
        for each in records
    ]
    name = f"{_SEAM}{zlib.crc32(json.dumps([seam.box, made_of]).encode()):08x}"
    run = None if place is None else place / CUBES / name
    if run is not None and (run / folder.CATALOG).is_file():
        return name, open_run(run)
    log.info("searching across the edge between %s and %s", seam.base, ", ".join(seam.others))
    settings = {
        key: value.get("path") if isinstance(value, dict) else value
        for key, value in records[0].get("settings", {}).items()
        if key in OPTIONS and key not in _APPLIED + _OF_ONE_GRID
    }
    job = Job.of(seam.cube, run, None, None, changed(settings)).keeping_a_copy()
    result = search(job, False, False, progress)
    if place is not None:
        ledger.update(place, [f"{CUBES}/{name}"])
    return name, result
