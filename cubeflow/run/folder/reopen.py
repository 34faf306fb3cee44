"""A run's folder as a `Result`."""

import logging
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.masks import Masks
from cubeflow.core.seeing import Seeing
from cubeflow.core.sky_positions import column
from cubeflow.io.storage.archive import read_archive
from cubeflow.io.storage.location import Location
from cubeflow.optical.noise.model import OpticalNoise, Sampling, Sky
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.selfi.saved_fit import SelfiFit
from cubeflow.radio.background.model import Continuum, Spots, Waves
from cubeflow.radio.noise.model import Noise
from cubeflow.run.folder.files import LINE_MASKS, MASKS, NOISE, ORIGIN, PEAKS, SELECTION, SELFI
from cubeflow.run.folder.run_tables import open_tables, parse_record, read_listed
from cubeflow.run.folder.searched_cube import (
    COMPANIONS,
    as_searched,
    open_as_recorded,
    searched_cube,
    with_companions,
)
from cubeflow.run.joint.members import CUBES, locate, why_outdated
from cubeflow.run.region.selection import Selection
from cubeflow.run.result import Result

log = logging.getLogger("cubeflow")
# Saved runs name these classes and their fields, so renaming one takes a migration.
_ARCHIVED = (Masks, Noise, Continuum, Spots, Waves, OpticalNoise, Sampling, Sky, Seeing, Selection, LineMasks)


def open_run(run: str | os.PathLike[str], cube: Any = None, **moved: Any) -> Result:
    """Open what `find` saved in a folder. No voxel is read.

    A run whose cube is gone, or that kept no masks, still opens: what needs them says so when asked for.

    Parameters
    ----------
    run : path or URL
    cube : path or cube, optional
        What was given to `find`, if it has moved or was not a file. The run's overrides apply to a path.
    weights, noise_cube, gain, primary_beam : optional
        Likewise.

    Returns
    -------
    Result

    Examples
    --------
    >>> import cubeflow, tempfile
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cubeflow.find(cube, folder)
    ...     cubeflow.open_run(folder, cube)
    <Result: 1 sources in a cube of (128, 64, 64)>
    """
    if unknown := sorted(set(moved) - set(COMPANIONS)):
        raise CubeflowError(f"open_run has no option {unknown[0]!r}")
    result = open_tables(run)
    path, record = Location(run), result.record
    if CUBES in record:
        if cube is not None or moved:
            raise CubeflowError(f"{path} joins several cubes: put each beside its own run, or in its folder")
        runs = {name: partial(_open_member, name, entry, path) for name, entry in record[CUBES].items()}
        return replace(result, runs=runs)
    masks, line_masks, noise, peaks, selection = (
        read_listed(path, record, name, partial(read_archive, kinds=_ARCHIVED))
        for name in (MASKS, LINE_MASKS, NOISE, PEAKS, SELECTION)
    )
    if masks is not None and not _masks_match(masks, result.catalog):
        log.warning("%s does not belong to the catalogue beside it, and is not used", path / MASKS)
        masks = noise = None
    result = replace(
        result,
        masks=masks,
        line_masks=line_masks,
        selection=selection,
        noise=noise,
        peak_snr=None if peaks is None else np.asarray(peaks["snr"]),
    )
    if SELFI in record.get("files", ()):
        result = replace(result, selfi=_selfi_fit(path / SELFI))
    if "path" not in record.get("input", {}) and (origin := read_listed(path, record, ORIGIN, parse_record)):
        record = record | {
            "input": origin["input"],
            "settings": record.get("settings", {}) | origin["settings"],
        }
        result = replace(result, record=record)
    settings = record.get("settings", {}) | {name: v for name, v in moved.items() if v is not None}
    try:
        opened = searched_cube(path, record) if cube is None else open_as_recorded(cube, settings)
        whole = as_searched(opened, result)
        if not record.get("region"):
            return with_companions(path, result, whole, settings)
        if selection is None:
            raise CubeflowError(f"the run has lost {SELECTION}, which holds its region and flags")
        return with_companions(
            path, result, selection.applied_to(whole), selection.cut(settings, whole.shape)
        )
    except (CubeflowError, OSError) as error:
        if cube is not None:
            raise CubeflowError(str(error)).about(cube) from None
        return replace(result, absent=str(error))


def _open_member(name: str, entry: dict[str, Any], joint: Location) -> Result:
    if reason := why_outdated(name, entry, joint):
        raise CubeflowError(reason)
    return open_run(locate(name, entry, joint))


def _selfi_fit(file: Location) -> SelfiFit | None:
    """None if it cannot be read, since the rest of the run is usable without it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (path := Path(scratch, SELFI)).write_bytes(file.read_bytes())
            return SelfiFit.read(path)
        except (CubeflowError, OSError) as error:
            cause = getattr(error, "strerror", None) or str(error).partition(": ")[2]
            log.warning("%s is not used: %s", file, cause)
            return None


def _masks_match(masks: Masks, catalog: Table) -> bool:
    """Whether each row's `id` names a mask of its size. Rows may have been dropped or sorted."""
    ids = column(catalog, "id")
    if not ((ids >= 1) & (ids <= len(masks))).all():
        return False
    return not (abs(masks.voxels[ids.astype(int) - 1] - column(catalog, "n_voxels")) > 0).any()
