"""What a search would need, from the headers alone."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.cube import variance_of
from cubeflow.core.numerics.filters import FWHM, gaussian_image
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.graph import MOST_TASKS, Voxels
from cubeflow.engine.stages import Stage, first_stage
from cubeflow.engine.tiling import plan_tile, task_bytes, worker_threads
from cubeflow.io.zarr.convert import chunk_shape, conversion_tiles
from cubeflow.io.zarr.store import StoreSource
from cubeflow.radio.baseline.continuum import find_continuum
from cubeflow.radio.matched.peaks import find_peaks
from cubeflow.radio.noise.levels import measure_levels
from cubeflow.radio.noise.model import Noise
from cubeflow.run.folder import files as folder
from cubeflow.run.job import Job, PathLike

# CPU seconds for a billion voxels, on the machine and by the method of docs/deployment.md.
CORE_SECONDS = {
    "convert": 12.0,
    "matched": 19.0,
    "lisa": 35.0,
    "optical matched": 110.0,
    "optical selfi": 255.0,
}
_IDLE_BYTES = 450e6  # a process with the libraries and the kernels loaded
_GUESSED_BEAM = 4.0  # pixels


@dataclass(frozen=True, repr=False)
class Plan:
    """What `plan` gives. Printing it shows a summary.

    Attributes
    ----------
    shape : (z, y, x)
    stages : dict
        For each pass over the whole cube: its tiles, the largest of them, and its tasks.
    threads, worker_bytes : int
        Of the largest worker.
    store : str or None
    store_bytes : int
    core_hours : float or None
        None for a finder that does not apply to the cube.
    """

    shape: Triple
    stages: dict[str, tuple[int, Triple, int]]
    threads: int
    worker_bytes: int
    store: str | None
    store_bytes: int
    core_hours: float | None

    @property
    def tasks(self) -> int:
        """Of the passes over the whole cube. Those around sources come on top."""
        return sum(tasks for _, _, tasks in self.stages.values())

    def __repr__(self) -> str:
        hours = "unknown for this finder" if self.core_hours is None else f"about {self.core_hours:.2g}"
        lines = {
            "cube": f"{_sizes(self.shape)} (z, y, x), {_gigabytes(4 * math.prod(self.shape))}",
            **{
                label: f"{tiles:,} tiles of up to {_sizes(tile)}, in {tasks:,} tasks"
                for label, (tiles, tile, tasks) in self.stages.items()
            },
            "tasks": f"{self.tasks:,}, and up to {MOST_TASKS:,} for each stage that visits the sources",
            "memory": f"about {_gigabytes(self.worker_bytes)} for a worker of {self.threads} threads",
            "disk": f"{_gigabytes(self.store_bytes)} for {self.store}" if self.store else "the results only",
            "core-hours": hours + ", and more if the storage is slow" * (self.core_hours is not None),
        }
        return "\n".join(f"{name:<12}{text}" for name, text in lines.items())


def _sizes(shape: Triple) -> str:
    return " x ".join(map(str, shape))


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:,.{1 if count > 1e9 else 3}f} GB"


def plan(
    cube: Any,
    output: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    marks: Any = None,
    progress: bool = True,
    **options: Any,
) -> Plan:
    """Say what `find` would need with the same arguments. No voxel is read, and nothing is written.

    A folder or a store that `find` would refuse is an error here too, unless only a write would show that.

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
    job = Job.of(cube, output, store, config, options)
    job.check(overwrite, marks)
    folder.described(job.settings)  # raises if a file is missing
    with scheduler(job.settings.workers, False, job.settings.scheduler):
        stages = {label: _summary(stage, job.cube.shape) for label, stage in planned_stages(job).items()}
        threads, each_task = worker_threads(), min(task_bytes(), 4 * job.cube.nbytes)
    copies = (job.store is not None) * (1 + (variance_of(job.cube) is not None))
    padded = Box.whole(job.cube.shape).align(chunk_shape(job.cube.shape)).size
    method = job.settings.method.replace("auto", "matched")
    rate = CORE_SECONDS.get(f"optical {method}" if job.geometry.is_optical else method)
    return Plan(
        job.cube.shape,
        stages,
        threads,
        int(_IDLE_BYTES + threads * each_task),
        job.store,
        4 * padded * copies,
        rate and (rate + copies * CORE_SECONDS["convert"]) * job.cube.size / 1e9 / 3600,
    )


def planned_stages(job: Job) -> dict[str, Stage]:
    """The graph of each pass over the whole cube."""
    cube, geometry, settings = job.cube, job.geometry, job.settings
    voxels, stages = Voxels.of(cube.data), dict[str, Any]()
    if job.store is not None:
        stages["convert"] = first_stage(voxels.map, "convert", print, conversion_tiles(voxels))
        voxels = Voxels(StoreSource(job.store, cube.shape, chunk_shape(cube.shape)))
    if not geometry.is_optical:
        noise = _nominal_noise(job)
        if settings.continuum:
            kms = geometry.typical_channel_kms
            stages["continuum"] = first_stage(find_continuum, voxels, kms, noise.beam_pixels, 0.0)
        stages["noise"] = first_stage(measure_levels, voxels, noise, noise.beam_pixels, 0.0)
    if not geometry.is_optical and settings.method != "lisa":
        stages["search"] = first_stage(
            find_peaks, cube, noise, min_width=settings.min_width, tile=settings.tile
        )
    else:  # their halos follow from the measured noise
        tiles = Box.whole(cube.shape).split(settings.tile or plan_tile(cube.shape))
        stages["search"] = first_stage(voxels.map, "search", print, tiles)
    return {label: stage for label, stage in stages.items() if stage is not None}


def _summary(stage: Stage, shape: Triple) -> tuple[int, Triple, int]:
    scale = np.divide(shape, np.max([box.stop for box in stage.boxes], 0))  # a search works on binned cells
    largest = max(stage.boxes, key=lambda box: box.size)
    return len(stage.boxes), tuple(np.rint(largest.shape * scale).astype(int).tolist()), stage.tasks


def _nominal_noise(job: Job) -> Noise:
    """Noise that is correlated as the beam is."""
    beam = job.geometry.beam_covariance
    beam = np.eye(2) * (_GUESSED_BEAM / FWHM) ** 2 if beam is None else beam + np.eye(2) / 12
    correlation = gaussian_image(beam, math.ceil(4 * np.sqrt(beam.max())))
    return Noise(job.cube.shape, np.ones(len(job.cube)), sky_correlation=correlation, beam_covariance=beam)
