"""The Zarr store that `find` makes of its input, and when it may be reused or replaced."""

import logging
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xarray as xr

from cubeflow.core.cube import VARIANCE
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.digest import Digester
from cubeflow.engine.execute import runs_elsewhere
from cubeflow.engine.graph import Voxels
from cubeflow.engine.tiling import task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.zarr.convert import convert, has_every_chunk
from cubeflow.io.zarr.store import read_mark
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder.files import SCRATCH, as_json, identify
from cubeflow.run.settings import reading

log = logging.getLogger("cubeflow")


def cached_cube(
    cube: xr.DataArray, source: Any, store: Location, settings: FindOptions, overwrite: bool, is_own: bool
) -> xr.DataArray:
    """The cube in its store, which is reused only if it was made from this very file, read this way.

    A store that `is_own`, because `find` chose its place and made it from a file, is replaced unasked.
    """
    origin, is_current, is_outdated = store_status(source, store, settings, is_own)
    if is_current:
        with suppress(CubeflowError):
            if _interpretation(kept := open_cube(store)) == _interpretation(cube) and has_every_chunk(
                store, cube
            ):
                return kept
        overwrite = True  # it is damaged, or an earlier release read the same header otherwise
    return convert(cube, store, overwrite=overwrite or is_outdated, origin=origin)


def store_status(source: Any, store: Location, settings: FindOptions, is_own: bool) -> tuple[Any, bool, bool]:
    """The origin to record; whether the store is whole and has it; and whether it may be replaced."""
    origin = as_json(identify(source) | reading(settings))
    if isinstance(source, Location) and not source.is_file():  # any chunk of it may have been edited
        origin["content"] = Digester()(source)
    try:
        mark = read_mark(store) or {}
    except OSError as error:
        raise cannot(store, "read it", error) from None
    made_from = _without_none(mark.get("origin"))
    is_current = bool(mark.get("complete")) and "path" in origin and made_from == _without_none(origin)
    return origin, is_current, is_own and made_from.get("path") == origin.get("path")


def _interpretation(cube: xr.DataArray) -> tuple[Any, ...]:
    geometry = Geometry.of(cube)
    beams = None if geometry.beams is None else geometry.beams.tolist()
    return cube.shape, geometry.wcs.to_header_string(), geometry.unit, beams, VARIANCE in cube.coords


def _without_none(origin: Any) -> dict[str, Any]:
    return (
        {key: value for key, value in origin.items() if value is not None} if isinstance(origin, dict) else {}
    )


@contextmanager
def scratch_copy(cube: xr.DataArray, run: Location | None) -> Iterator[xr.DataArray]:
    """The cube, or a temporary store of a large one that Dask would otherwise compute at every stage."""
    place = run or Location(tempfile.gettempdir())
    is_needed = Voxels.of(cube.data).is_foreign and cube.nbytes > 2 * task_bytes()
    if not is_needed or (place.is_local and (runs_elsewhere() or _lacks_room(place, cube))):
        yield cube
        return
    store = place / (SCRATCH if run else f"cubeflow-{uuid.uuid4().hex}.zarr")
    log.info("copying the cube to %s for the length of the search", store)
    try:
        if store.is_local:
            Path(store.url).mkdir(mode=0o700, exist_ok=True)
        yield convert(cube, store, overwrite=True)
    finally:
        store.remove()


def _lacks_room(place: Location, cube: xr.DataArray) -> bool:
    return shutil.disk_usage(place.url).free < 12 * cube.size
