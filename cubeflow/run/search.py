"""Search one cube, and save the result."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.pixel_columns import shifted
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.execute import current_client, progress_bars
from cubeflow.engine.graph import Voxels
from cubeflow.engine.stages import resuming, trusting
from cubeflow.io.storage.journal import Journal, discard
from cubeflow.io.tables.marks import read_marks
from cubeflow.io.zarr.store import DamagedChunk
from cubeflow.run.accepted import AcceptedMarks
from cubeflow.run.finders import domain_named
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.cache import scratch_copy
from cubeflow.run.folder.landmarks import landmarks
from cubeflow.run.folder.origin import Origin
from cubeflow.run.job import Job
from cubeflow.run.noise import checked_noise
from cubeflow.run.region.selection import Selection
from cubeflow.run.result import RESULTS, Result
from cubeflow.run.settings import science
from cubeflow.transforms.wavelets.undo import before_denoising


def search(
    job: Job,
    overwrite: bool,
    marks: Any,
    progress: bool,
    *,
    drop_rejected: bool = True,
    announce: bool = True,
) -> Result:
    """`find` for one cube.

    Without `drop_rejected`, marks only keep the sources that they accept. `announce` logs the header's notes.
    """
    started, job = time.monotonic(), replace(job, cube=before_denoising(job.cube))
    settings, run = job.settings, job.run
    with ExitStack() as stack:
        marks, recorded = job.check(overwrite, marks), folder.recorded_settings(settings)
        if run is not None:
            check = stack.enter_context(folder.locked_folder(run, overwrite))
            identity = job.identity
        if announce:
            job.geometry.announce()
        # A cluster would copy a cube that is already in memory.
        is_large = not job.is_small and not Voxels.of(job.cube.data).reader.in_memory
        stack.enter_context(scheduler(settings["workers"], is_large and job.is_long, settings["scheduler"]))
        stack.enter_context(progress_bars(progress))
        whole, searched = job.cube_to_search(overwrite), job.store or job.source
        readable = stack.enter_context(scratch_copy(cube := job.selected(whole), run))
        before = folder.identify(searched)
        if run is not None and is_large:
            journal = Journal(run / folder.CHECKPOINTS, folder.as_json(science(settings)))
            stack.enter_context(resuming(journal))
        try:
            result = _result(job, readable, marks)
        except CubeflowError as error:
            if run is not None and isinstance(error, DamagedChunk):  # an earlier pass may have used it
                discard(run / folder.CHECKPOINTS)
            raise error.of_input(job.source) from None
        if job.selection is not None:
            result = replace(_within(result, job.selection), origin=Origin.of(whole))
        if readable is not cube:
            result = replace(result, cube=domain_named(job.geometry.domain).prepared(cube, job.part_settings))
        if (folder.identify(searched), folder.recorded_settings(settings)) != (before, recorded):
            raise CubeflowError("an input changed during the search: run it again").about(searched)
        result = result.marked(marks) if marks is not None and drop_rejected else result
        record = {
            "store": job.store and job.store.absolute,
            "settings": recorded,
            "landmarks": landmarks(job.geometry),
            "region": job.selection and {"start": job.selection.start, "stop": job.selection.stop},
            "notes": [*job.geometry.notes, *job.geometry.gaps],
            "noise": list(result.noise.notes),
            "sources": len(result.catalog),
            "seconds": round(time.monotonic() - started, 2),
        }
        if run is not None:
            record = {"input": identity, **record}
            record = folder.save(run, result.files, record, check)
    return replace(result, folder=run, record=folder.as_json(record))


def _result(job: Job, cube: xr.DataArray, marks: Any) -> Result:
    domain, finder, settings = domain_named(job.geometry.domain), job.finder, job.part_settings
    cube = domain.prepared(cube, settings)
    data = cube.compute() if job.is_small and current_client() is None else cube
    noise = checked_noise(data, finder.domain, settings)
    accepted = None if marks is None else AcceptedMarks(shifted(read_marks(marks), np.negative(job.start)))
    with trusting():  # measuring the noise has read every chunk
        found = finder.search(data, noise, job.finder_options, accepted)
    for name in ("catalog", "absorption"):
        if job.pieces is not None and found.get(name) is not None:
            found[name]["seen_in"] = job.pieces.seen_in(found[name])
    return RESULTS[finder.domain](cube=cube, noise=noise, **found).starting_at(job.start)


def _within(result: Result, selection: Selection) -> Result:
    """Without the rows in the sky that was searched around a small region."""
    lines = result.absorption
    result = replace(result, selection=selection, absorption=lines and lines[selection.holds(lines)])
    return result.select(selection.holds(result.catalog))
