"""The Zarr store that `find` makes of its input, and when it may be reused or replaced."""

import hashlib
import json
import logging
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box
from cubeflow.core.cube import VARIANCE
from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.execute import runs_elsewhere
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.readers import Stack
from cubeflow.engine.tiling import task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.journal import cannot_write
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.checksums import compare_with_manifest
from cubeflow.io.zarr.convert import arrays_of, conversion_tiles, convert
from cubeflow.io.zarr.place import check_store
from cubeflow.io.zarr.store import CHUNK, read_mark
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder.files import STORE, as_json, identify, read_record
from cubeflow.run.folder.ledger import set_aside
from cubeflow.run.folder.origin import header_settings
from cubeflow.run.settings import reading

log = logging.getLogger("cubeflow")
_SCRATCH = re.compile(r"\.scratch-[0-9a-f]{32}\.zarr")
_HASHING = ("s3://", "s3a://", "gs://", "gcs://")  # any write gives an object there another version


@dataclass(frozen=True)
class Cache:
    """A store at `place` for `cube`, which was opened from `source`.

    It is reused only if it holds this very cube. It is replaced only if `find` made it and it is unedited.
    """

    place: Location
    cube: xr.DataArray
    source: Any
    settings: FindOptions
    run: Location | None  # whose folder holds it, if the user chose no place

    def check(self, overwrite: bool) -> None:
        """Raise if it can neither serve nor be written, as far as that shows without reading voxels."""
        with self._errors():
            if self._open_if_alike() is None and not self._must_be_kept(overwrite):
                check_store(self.place, True)

    def open(self, overwrite: bool) -> xr.DataArray:
        """The cube in its store. This converts it, if need be."""
        with self._errors():
            origin = self._origin
            if (stored := self._open_if_alike()) is not None and self._holds_the_cube(stored):
                return stored
            if self._must_be_kept(overwrite) and self.run is not None:
                earlier = set_aside(self.run, [STORE])
                log.warning("%s may hold your own work, so it is now in %s", STORE, earlier)
        return convert(self.cube, self.place, overwrite=True, origin=origin)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self.place, "the store", error) from None

    @cached_property
    def _origin(self) -> dict[str, Any]:
        """What the store's mark says of the input. `content` changes with any write to a file on a disk."""
        origin = identify(self.source) | reading(self.settings)
        if isinstance(self.source, Location) and (self.source.is_local or self.source.startswith(_HASHING)):
            origin["content"] = hashlib.sha256(json.dumps(self.source.identity()).encode()).hexdigest()[:32]
        return dict(as_json(origin))

    def _made_from(self) -> dict[str, Any]:
        origin = (read_mark(self.place) or {}).get("origin")
        return origin if isinstance(origin, dict) else {}

    def _open_if_alike(self) -> xr.DataArray | None:
        """The stored cube, if all but its voxels is known to be as in the input."""
        with suppress(CubeflowError):
            if read_mark(self.place) and _headers(stored := open_cube(self.place)) == _headers(self.cube):
                return stored
        return None

    def _holds_the_cube(self, stored: xr.DataArray) -> bool:
        """Where the records leave any doubt, every voxel is compared."""
        is_input_unchanged = "content" in self._origin and self._made_from() == self._origin
        if is_input_unchanged and compare_with_manifest(self.place)[1]:
            return True
        theirs = arrays_of(stored)
        with suppress(CubeflowError):  # of a damaged chunk
            return all(_are_equal(array, theirs[name]) for name, array in arrays_of(self.cube).items())
        return False

    def _must_be_kept(self, overwrite: bool) -> bool:
        """Whether a store that does not serve has to be set aside. Raises if it may not even be moved."""
        if not (read_mark(self.place) or {}).get("complete"):
            return False
        made_from, origin = self._made_from(), self._origin
        is_same_input = "path" in origin and made_from.get("path") == origin["path"]
        is_unedited = "path" in made_from and compare_with_manifest(self.place)[0]
        if is_same_input and is_unedited and (self.run is not None or made_from == origin):
            return False
        if self.run is None and not (is_same_input and is_unedited):
            why = "may have been edited since it was made" if is_same_input else "holds another cube"
            raise CubeflowError(f"{self.place} {why}: choose another --store, or delete this one")
        if not overwrite:
            raise OutputExistsError(f"{self.place} holds other data: give --overwrite to replace it")
        if self.run is None:
            return False
        record = read_record(self.run)
        return not (is_unedited and record.get("store") and record["input"].get("path") == made_from["path"])


def _headers(cube: xr.DataArray) -> tuple[Any, ...]:
    geometry = Geometry.of(cube)
    axis = geometry.spectral(np.arange(cube.shape[0])).tobytes()
    beams = None if geometry.beams is None else geometry.beams.tobytes()
    wcs = geometry.wcs.to_header_string()
    return cube.shape, wcs, axis, beams, header_settings(cube), VARIANCE in cube.coords


def _are_equal(one: xr.DataArray, other: xr.DataArray) -> bool:
    first, second = Voxels.of(one.data), Voxels.of(other.data)
    both = first.then(Stack([first.reader, second.reader]), second)
    return all(both.map("compare", _is_tile_equal, conversion_tiles(first, CHUNK)))


def _is_tile_equal(read: ReadBox, box: Box, _: None) -> bool:
    first, second = read(box)
    return bool(np.array_equal(first, second, equal_nan=True))


@contextmanager
def scratch_copy(cube: xr.DataArray, run: Location | None) -> Iterator[xr.DataArray]:
    """The cube, or a temporary store of a large one that Dask would otherwise compute at every stage."""
    place = run or Location(tempfile.gettempdir())
    for name in filter(_SCRATCH.fullmatch, place.names() if run else ()):  # left by a run that was killed
        (place / name).remove()
    is_needed = Voxels.of(cube.data).is_foreign and cube.nbytes > 2 * task_bytes()
    if not is_needed or (place.is_local and (runs_elsewhere() or _lacks_room(place, cube))):
        yield cube
        return
    store = place / f"{'.scratch' if run else 'cubeflow'}-{uuid.uuid4().hex}.zarr"
    log.info("copying the cube to %s for the length of the search", store)
    try:
        if store.is_local:
            Path(store.url).mkdir(mode=0o700, exist_ok=True)
        yield convert(cube, store)
    finally:
        store.remove()


def _lacks_room(place: Location, cube: xr.DataArray) -> bool:
    return shutil.disk_usage(place.url).free < 12 * cube.size
