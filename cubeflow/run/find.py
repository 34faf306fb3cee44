"""From a cube to a catalogue."""

from typing import Any, Unpack

from cubeflow.core.options import with_keywords
from cubeflow.run.finders import FindOptions
from cubeflow.run.job import Job, PathLike, cube_named
from cubeflow.run.joint.several import are_several, jobs_for, search_several
from cubeflow.run.result import Result
from cubeflow.run.search import search


@with_keywords(FindOptions)
def find(
    cube: Any = None,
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
    cube : path, URL or cube, or a list of them
        Anything that `open_cube` takes. Several fields or spectral windows give one catalogue.
    output : path or URL, optional
        A folder for `catalog.ecsv` and `run.json`. A FITS cube that is slow to read in tiles is first
        copied to `cube.zarr` there. An interrupted search resumes. Without it, nothing is kept.
    store : path or URL, optional
        Convert the cube to this Zarr store, or reuse the one made from the same file.
    overwrite : bool
        Replace an earlier result.
    config : path, optional
        A TOML file of the options below, or a SoFiA-2 parameter file, which may also name the cube. Options
        given here take precedence. `find_like_sofia` also writes that file's outputs.
    marks : path or False, optional
        From a report; by default `marks.csv` in `output`, if it is there. Rejected sources are left out,
        and accepted ones stay though they fall below `min_reliability`.
    progress : bool
        Show a bar for each stage that takes a while.
    region : str, dict, path or region, optional
        The part to search: ranges that include both ends, such as ``"x=0..199,y=0..149"`` or
        ``{"velocity": (900, 1500)}``; SoFiA's six numbers; or a DS9 file. Positions still count the
        whole cube's pixels.
    flag : list, optional
        What to leave out. Each item is as for `region`, or a list of positions, or a cube or an image
        that is not zero there.
    flag_radius : Quantity, str or float, optional
        Around those positions, in arcsec or as "5pix". By default a row's `radius`, or two beams.
    mask : path, cube or array, optional
        Measure the sources of this mask in place of a search. It is as for `read_masks`, and its labels
        become the ids.
    method : {"auto", "matched", "lisa", "selfi", "mask"}
        The finder. "auto" is "matched", or "mask" if a `mask` is given.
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
    redshift_range : (low, high), optional
        Where the galaxies and quasars of an optical cube may lie; by default up to 13.
    line_list : path, optional
        A table of the optical lines to seek, with their `name` and `wavelength`.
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
    noise_cube : path or cube
        Proportional to the noise, in place of `weights`.
    primary_beam : path, cube or (y, x) array
        The response by which the cube has not yet been divided. Fluxes are corrected for it.
    tile : (z, y, x)
        By default sized from the memory available. It does not change the catalogue.
    workers : int
        Threads on this machine; by default one for each core.
    scheduler : str
        The address or scheduler file of a running Dask cluster to use.
    hdu, stokes, beam, seeing, lsf, rest_frequency, unit, cards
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
    if are_several(cube := cube_named(cube, config)):
        return search_several(
            jobs_for(cube, output, store, config, options), output, overwrite, marks, progress
        )
    return search(Job.of(cube, output, store, config, options), overwrite, marks, progress)
