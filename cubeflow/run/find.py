"""From a cube to a catalogue."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.options import with_keywords
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.execute import current_client, progress_bars
from cubeflow.engine.graph import Voxels
from cubeflow.engine.stages import resuming
from cubeflow.io.storage.journal import Journal
from cubeflow.run.accepted import AcceptedMarks
from cubeflow.run.finders import FindOptions, domain_named
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.cache import scratch_copy
from cubeflow.run.folder.landmarks import landmarks
from cubeflow.run.job import Job, PathLike
from cubeflow.run.marks import read_marks
from cubeflow.run.noise import checked_noise
from cubeflow.run.result import RESULTS, Result
from cubeflow.run.settings import science
from cubeflow.transforms.wavelets.undo import before_denoising


@with_keywords(FindOptions)
def find(
    cube: Any,
    output: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    marks: Any = None,
    progress: bool = True,
    **options: Unpack[FindOptions],
) -> Result:
    """Find and measure the galaxies in a cube. No option is needed.

    It runs on the current Dask `Client` if there is one, and otherwise on this machine's cores.

    Parameters
    ----------
    cube : path, URL or cube
        Anything that `open_cube` takes.
    output : path or URL, optional
        A folder for `catalog.ecsv` and `run.json`. A FITS cube larger than one tile is converted
        to `cube.zarr` there, and an interrupted search resumes. Without it, nothing is kept.
    store : path or URL, optional
        Convert the cube to this Zarr store, or reuse the one made from the same file.
    overwrite : bool
        Replace an earlier result.
    config : path, optional
        A TOML file of the options below. Those given here take precedence.
    marks : path or False, optional
        From a report; by default `marks.csv` in `output`, if it is there. Rejected sources are left out,
        and accepted ones stay though they fall below `min_reliability`.
    progress : bool
        Show a bar for each stage that takes a while.
    method : {"auto", "matched", "lisa", "selfi"}
    min_reliability : float, default 0.5
        List the sources that are at least this likely to be real.
    min_width, threshold : float
        As for `find_peaks`.
    mask_clip : float, default 3.5
        The `clip` of `grow_masks`.
    deblend, positions
        As for `grow_masks`.
    networks : bool, default True
        Let the trained networks judge and measure the sources.
    models : path
        A folder from `train_networks`, in place of the shipped networks.
    psf : path or array
        The dirty beam of a cube that is not cleaned; by default the noise shows it.
    continuum_image : path or (y, x) array
        As for `find_absorption`.
    denoise_k : float, default 5
        For "lisa": the `k` of `denoise`, or 0 to test the raw data.
    null_model : str or object
        For "lisa": the `model` of `fit_null`; by default Landau, or Gauss on raw data.
    likelihood_threshold : float
        For "lisa": the `joint_likelihood` to exceed; by default the one that rejects 99.7% of noise.
    domains, border : int
        For "lisa": as for `find_islands`. They do not change the catalogue.
    false_alarm, false_discovery : float
        For "selfi": as for `max_test`.
    posterior, axes, sources
        For "selfi": as for `sample_lines`.
    weights, gain, continuum
        As for `measure_noise`.
    primary_beam : path, cube or (y, x) array
        The response by which the cube has not yet been divided. Fluxes are corrected for it.
    tile : (z, y, x)
        By default sized from the memory available. It does not change the catalogue.
    workers : int
        Threads on this machine; by default one for each core.
    scheduler : str
        The address or scheduler file of a running Dask cluster to use.
    hdu, stokes, beam, seeing, rest_frequency, unit, cards
        As for `open_cube`.

    Returns
    -------
    Result

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> [(round(row["x"]), round(row["y"])) for row in cubeflow.find(cube).catalog]
    [(30, 20)]
    """
    started, job = time.monotonic(), Job.of(cube, output, store, config, options)
    settings, run, job = job.settings, job.run, replace(job, cube=before_denoising(job.cube))
    with ExitStack() as stack:
        marks, recorded = job.check(overwrite, marks), folder.recorded_settings(settings)
        if run is not None:
            check = stack.enter_context(folder.locked_folder(run, overwrite))
            identity = folder.identify(job.source)
        job.geometry.announce()
        # A cluster would copy a cube that is already in memory.
        is_large = not job.is_small and not Voxels.of(job.cube.data).reader.in_memory
        stack.enter_context(scheduler(settings["workers"], is_large, settings["scheduler"]))
        stack.enter_context(progress_bars(progress))
        cube, searched = job.cube_to_search(overwrite), job.store or job.source
        readable = stack.enter_context(scratch_copy(cube, run))
        before = folder.identify(searched)
        if run is not None and is_large:
            stack.enter_context(
                resuming(Journal(run / folder.CHECKPOINTS, folder.as_json(science(settings))))
            )
        try:
            result = _search(job, readable, marks)
        except CubeflowError as error:
            raise error.of_input(job.source) from None
        if readable is not cube:
            result = replace(result, cube=domain_named(job.geometry.domain).prepared(cube, settings))
        if (folder.identify(searched), folder.recorded_settings(settings)) != (before, recorded):
            raise CubeflowError("an input changed during the search: run it again").about(searched)
        result = result if marks is None else result.marked(marks)
        if run is not None:
            record = {
                "input": identity,
                "store": job.store and job.store.absolute,
                "settings": recorded,
                "landmarks": landmarks(job.geometry),
                "notes": [*job.geometry.notes, *job.geometry.gaps],
                "noise": list(result.noise.notes),
                "sources": len(result.catalog),
                "seconds": round(time.monotonic() - started, 2),
            }
            folder.save(run, result.files, record, check)
            result = replace(result, folder=run, record=folder.as_json(record))
    return result


def _search(job: Job, cube: xr.DataArray, marks: Any) -> Result:
    domain, finder = domain_named(job.geometry.domain), job.finder
    cube = domain.prepared(cube, job.settings)
    data = cube.compute() if job.is_small and current_client() is None else cube
    noise = checked_noise(data, finder.domain, job.settings)
    accepted = None if marks is None else AcceptedMarks(read_marks(marks))
    found = finder.search(data, noise, job.finder_options, accepted)
    return RESULTS[finder.domain](cube=cube, noise=noise, **found)
