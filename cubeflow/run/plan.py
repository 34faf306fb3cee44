"""What a search would need, from the headers alone."""

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import variance_of
from cubeflow.core.options import with_keywords
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.graph import MOST_TASKS, Voxels
from cubeflow.engine.stages import Stage, first_stage
from cubeflow.engine.tiling import check_tile, plan_tile, task_bytes, worker_threads
from cubeflow.io.zarr.checksums import CRC_BYTES
from cubeflow.io.zarr.convert import chunk_shape, conversion_tiles
from cubeflow.io.zarr.store import StoreReader
from cubeflow.run.finders import FindOptions, domain_named
from cubeflow.run.folder import files as folder
from cubeflow.run.job import Job, PathLike, cube_named
from cubeflow.run.joint.several import are_several, jobs_for

CONVERT_SECONDS = 12.0  # of CPU for a billion voxels, on the machine and by the method of docs/deployment.md
_IDLE_BYTES = 450e6  # a process with the libraries and the kernels loaded


@dataclass(frozen=True, repr=False)
class Plan:
    """What `plan` gives. Printing it shows a summary.

    Attributes
    ----------
    shape : (z, y, x)
        Of the cube, or of its `region`; of several, the largest.
    stages : dict
        For each pass over the whole cube: its tiles, the largest of them, and its tasks.
    threads, worker_bytes : int
        Of the largest worker.
    store : str or None
    store_bytes : int
    core_hours : float
    """

    shape: Triple
    stages: dict[str, tuple[int, Triple, int]]
    threads: int
    worker_bytes: int
    store: str | None
    store_bytes: int
    core_hours: float

    @property
    def tasks(self) -> int:
        """Of the passes over the whole cube. Those around sources come on top."""
        return sum(tasks for _, _, tasks in self.stages.values())

    def __repr__(self) -> str:
        lines = {
            "cube": f"{_sizes(self.shape)} (z, y, x), {_gigabytes(4 * math.prod(self.shape))}",
            **{
                label: f"{tiles:,} tiles of up to {_sizes(tile)}, in {tasks:,} tasks"
                for label, (tiles, tile, tasks) in self.stages.items()
            },
            "tasks": f"{self.tasks:,}, and up to {MOST_TASKS:,} for each stage that visits the sources",
            "memory": f"about {_gigabytes(self.worker_bytes)} for a worker of {self.threads} threads",
            "disk": f"{_gigabytes(self.store_bytes)} for {self.store}" if self.store else "the results only",
            "core-hours": f"about {self.core_hours:.2g}, and more if the storage is slow",
        }
        return "\n".join(f"{name:<11} {text}" for name, text in lines.items())


def _sizes(shape: Triple) -> str:
    return " x ".join(map(str, shape))


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:,.{1 if count > 1e9 else 3}f} GB"


@with_keywords(FindOptions)
def plan(
    cube: Any = None,
    output: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    marks: Any = None,
    progress: bool = True,
    **options: Unpack[FindOptions],
) -> Plan:
    """Say what `find` would need with the same arguments. No voxel is read, and nothing is written.

    A folder or a store that `find` would refuse is an error here too, unless only a write would show that.

    Parameters
    ----------
    cube : path, URL or cube
    output : path or URL, optional
    **options
        Any other argument of `find`.

    Returns
    -------
    Plan

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((2000, 1024, 1024), 0)
    >>> list(cubeflow.plan(cube).stages)
    ['continuum', 'noise', 'search']
    """
    if not are_several(cube := cube_named(cube, config)):
        return _plan(Job.of(cube, output, store, config, options), overwrite, marks)
    jobs = jobs_for(cube, output, store, config, options)
    if output is not None:
        folder.prepare(output, overwrite, make=False)
    # The runs within an unfinished joint one are no obstacle.
    plans = {name: _plan(job, True, False if marks is None else marks) for name, job in jobs.items()}
    stores = [each.store for each in plans.values() if each.store]
    return replace(
        max(plans.values(), key=lambda each: math.prod(each.shape)),
        stages={
            f"{name} {label}": stage for name, each in plans.items() for label, stage in each.stages.items()
        },
        store=f"{len(stores)} stores" if stores else None,
        store_bytes=sum(each.store_bytes for each in plans.values()),
        core_hours=sum(each.core_hours for each in plans.values()),
    )


def _plan(job: Job, overwrite: bool, marks: Any) -> Plan:
    job.check(overwrite, marks)
    folder.recorded_settings(job.settings)  # raises if a file is missing
    with scheduler(job.settings["workers"], False, job.settings["scheduler"]):
        part = job.selected(job.cube)
        stages = {
            label: _summary(stage, (job.cube if label == "convert" else part).shape)
            for label, stage in planned_stages(job).items()
        }
        threads, each_task = worker_threads(), min(task_bytes(), 4 * part.nbytes)
    copies = (job.store is not None) * (1 + (variance_of(job.cube) is not None))
    chunk = chunk_shape(job.cube.shape, job.store) if job.store else job.cube.shape
    chunks = Box.whole(job.cube.shape).coarsen(chunk).size
    return Plan(
        part.shape,
        stages,
        threads,
        int(_IDLE_BYTES + threads * each_task),
        job.store,
        (4 * math.prod(chunk) + CRC_BYTES) * chunks * copies,
        (job.finder.core_seconds * part.size + copies * CONVERT_SECONDS * job.cube.size) / 1e9 / 3600,
    )


def planned_stages(job: Job) -> dict[str, Stage]:
    """The graph of each pass over the whole cube."""
    cube, settings = job.selected(job.cube), job.part_settings
    voxels, stages = Voxels.of(cube.data), dict[str, Any]()
    if job.store is not None:
        whole, chunk = Voxels.of(job.cube.data), chunk_shape(job.cube.shape, job.store)
        stages["convert"] = first_stage(whole.map, "convert", print, conversion_tiles(whole, chunk))
        voxels = Voxels(StoreReader(job.store, cube.shape, chunk))
    stages |= domain_named(job.geometry.domain).planned_noise(cube, voxels, settings)
    stages["search"] = job.finder.planned_search(cube, settings)
    if stages["search"] is None:  # its halos follow from the measured noise
        tiles = Box.whole(cube.shape).split(
            check_tile(tile) if (tile := settings["tile"]) else plan_tile(cube.shape)
        )
        stages["search"] = first_stage(voxels.map, "search", print, tiles)
    return {label: stage for label, stage in stages.items() if stage is not None}


def _summary(stage: Stage, shape: Triple) -> tuple[int, Triple, int]:
    scale = np.divide(shape, np.max([box.stop for box in stage.boxes], 0))  # a search works on binned cells
    largest = max(stage.boxes, key=lambda box: box.size)
    return len(stage.boxes), tuple(np.rint(largest.shape * scale).astype(int).tolist()), stage.tasks
