"""Whether `find` copies its input to a store, or searches it where it lies."""

import shutil
from pathlib import Path

import xarray as xr

from cubeflow.engine.graph import Voxels
from cubeflow.engine.tiling import cached_file_bytes
from cubeflow.io.formats import format_of
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.convert import arrays_of
from cubeflow.run.folder.files import STORE

_LEAST_SHARE = 0.5  # of a file; a smaller region is read from it, since a store holds the whole cube


def is_worth_copying(source: Location, cube: xr.DataArray, share: float, run: Location) -> bool:
    """For a search of a `share` of a cube that is larger than one tile.

    A store is quicker to read in tiles, from a disk or a server. A plain file that the system can keep in
    memory is as quick, and saves writing the copy.
    """
    if share <= _LEAST_SHARE or not format_of(source).needs_conversion:
        return False
    if not source.is_local or not getattr(Voxels.of(cube.data).reader, "is_plain", False):
        return True
    size = sum(each.nbytes for each in arrays_of(cube).values())
    return size > cached_file_bytes() and _has_room(run, size)


def _has_room(run: Location, size: int) -> bool:
    if not run.is_local or (run / STORE).exists():  # a store that was begun holds some of the room already
        return True
    folder = Path(run.url)
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free > size
