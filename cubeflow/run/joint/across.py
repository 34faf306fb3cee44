"""Search the seams between radio cubes, for the sources that no one cube holds whole."""

import json
import logging
import uuid
import zlib
from collections.abc import Mapping

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.pixel_columns import shifted
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder import ledger
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.job import Job
from cubeflow.run.joint.members import CUBES, light
from cubeflow.run.joint.seams import Seam, Survey
from cubeflow.run.joint.sightings import CUT, WITH_BLANKS, Sightings
from cubeflow.run.result import Result
from cubeflow.run.search import search
from cubeflow.run.settings import APPLIED_TO_CUBE, OPTIONS, changed

log = logging.getLogger("cubeflow")
_PREFIX = "seam-"
_OF_ONE_RUN = ("weights", "gain", "noise_cube", "continuum_image", "positions", "workers", "scheduler")


def search_seams(runs: Mapping[str, Result], place: Location | None, progress: bool) -> dict[str, Result]:
    """A run for each seam, by name, with only its rows that cross an edge. They are saved within `place`."""
    if len(cubes := _searched_cubes(runs)) < 2:
        return {}
    rows = Sightings.joined([Sightings.of(run, run.catalog, at) for at, run in enumerate(runs.values())])
    rows = rows.judged(links := rows.links())
    cut = np.flatnonzero(rows.best(links) & (rows.state >= WITH_BLANKS))
    cut = cut[np.argsort(rows.cost[cut], kind="stable")]
    survey, found, is_mended = Survey(cubes), {}, np.zeros(len(cut), bool)

    def add(seam: Seam) -> None:
        name, run = _run_of(seam, runs, place, progress)
        own = Sightings.of(run, run.catalog, len(runs))
        pairs = Sightings.joined([rows.only(cut), own]).links()
        old, new = pairs[:, (pairs[0] < len(cut)) & (pairs[1] >= len(cut))] - [[0], [len(cut)]]
        is_mended[old[own.state[new] < CUT]] = True
        crosses = np.isin(np.arange(len(own.run)), new)
        if seam.junction is not None:
            run.catalog["seen_in"] = np.full(len(crosses), " ".join([seam.base, *seam.others]))
            crosses |= (run.catalog["z_min"] < seam.junction) & (seam.junction < run.catalog["z_max"])
        if (selection := runs[seam.base].selection) is not None:
            crosses &= selection.holds(shifted(run.catalog, np.add(selection.start, seam.box.start)))
        found[name] = light(run.select(crosses))

    for window in survey.between_windows():
        add(window)
    firsts, waiting = np.searchsorted(rows.run, np.arange(len(runs))), {}
    for number, (name, run) in enumerate(runs.items()):
        if name in cubes and len(own := np.flatnonzero(rows.run[cut] == number)):
            corners = _mask_bounds(run)[cut[own] - firsts[number]]
            for at, box, near in zip(own, corners, survey.neighbours(name, corners), strict=True):
                waiting[at] = name, Box.of(*box), near
    for at in sorted(waiting):
        if not is_mended[at] and (seam := survey.around(*waiting[at])):
            add(seam)
    return found


def _mask_bounds(run: Result) -> np.ndarray:
    """The (n, 2, 3) starts and stops, in the pixels of the run's `cube`."""
    ends = [[run.catalog[f"{axis}_{end}"] for axis in "zyx"] for end in ("min", "max")]
    return np.array(ends).transpose(2, 0, 1) + np.array([[0], [1]]) - run.start


def remove_other_seams(place: Location, seams: Mapping[str, Result]) -> None:
    """Delete those that an earlier merge made in the folder, unless they were edited."""
    made = [name for name in ledger.read_ledger(place) or () if name.startswith(f"{CUBES}/{_PREFIX}")]
    ledger.remove_unedited(place, [name for name in made if name.partition("/")[2] not in seams])


def _searched_cubes(runs: Mapping[str, Result]) -> dict[str, xr.DataArray]:
    """A run from a user's mask was no search, so it is not continued by one."""
    runs = {name: run for name, run in runs.items() if run.record.get("settings", {}).get("method") != "mask"}
    if len(runs) > 1 and (absent := [name for name, run in runs.items() if run.cube is None]):
        more = f" and {len(absent) - 1} more" * (len(absent) > 1)
        log.warning(
            "no source is followed across the edges of %s%s: %s", absent[0], more, runs[absent[0]].absent
        )
    distinct: dict[tuple, str] = {}  # searches of one file with other settings have no edge between them
    for name, run in runs.items():
        path = run.record.get("input", {}).get("path", name)
        if run.cube is not None:
            distinct.setdefault(
                (path, run.start, run.cube.shape, run.record.get("settings", {}).get("hdu")), name
            )
    return {name: runs[name].cube for name in distinct.values()}


def _run_of(
    seam: Seam, runs: Mapping[str, Result], place: Location | None, progress: bool
) -> tuple[str, Result]:
    """With its base's settings. A seam is named by what it is made of, so an earlier search serves."""
    records = [runs[name].record for name in (seam.base, *seam.others)]
    made_of = [
        [each["finished"], each["input"], each["crc32"].get(folder.NOISE)]
        if "crc32" in each
        else uuid.uuid4().hex
        for each in records
    ]
    name = f"{_PREFIX}{zlib.crc32(json.dumps([seam.box, made_of]).encode()):08x}"
    run = None if place is None else place / CUBES / name
    if run is not None and (run / folder.CATALOG).is_file():
        return name, open_run(run)
    log.info("searching across the edge between %s and %s", seam.base, ", ".join(seam.others))
    settings = {
        key: value.get("path") if isinstance(value, dict) else value
        for key, value in records[0].get("settings", {}).items()
        if key in OPTIONS and key not in APPLIED_TO_CUBE + _OF_ONE_RUN
    }
    job = Job.of(seam.cube, run, None, None, changed(settings)).keeping_a_copy()
    result = search(job, False, False, progress, announce=False)
    if place is not None:
        ledger.update(place, [f"{CUBES}/{name}"])
    return name, result
