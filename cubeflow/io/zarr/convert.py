"""Write a cube as a Zarr store."""

import json
import logging
import math
import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
import zarr

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.cube import DIMS, VARIANCE, variance_of
from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.engine.digest import Digester
from cubeflow.engine.execute import progress_bars
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.tiling import plan_tile, task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.journal import cannot_write
from cubeflow.io.storage.location import PARTIAL, Location
from cubeflow.io.storage.lock import LOCK, locked
from cubeflow.io.zarr.store import CHUNK, FORMAT_VERSION, ROOT, VARIABLE, StoreReader, out_of_sight, read_mark

log = logging.getLogger("cubeflow")


def convert(
    cube: Any,
    store: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    origin: Any = None,
    progress: bool = False,
    **overrides: Any,
) -> xr.DataArray:
    """Write a cube as chunked Zarr, in one pass, and open the result.

    An interrupted conversion continues from the chunks that it wrote, if the input is unchanged.

    Parameters
    ----------
    cube : path or cube
        Anything that `open_cube` takes, a lazy result included.
    store : path or URL
        The folder to write.
    overwrite : bool
        Replace a store that cubeflow wrote. Nothing else is ever replaced.
    origin : JSON value, optional
        A record of where the data came from, kept in the store.
    progress : bool
        Show a bar.
    **overrides
        As for `open_cube`.

    Returns
    -------
    xarray.DataArray
        The stored cube, lazy.
    """
    path, cube = Location(store), open_cube(cube, **overrides)
    try:
        check_store(path, overwrite)
        with locked(path) as check, progress_bars(progress):
            # The old store stays until the new one is whole, since it may be what the new one is made from.
            beside = (Location(path.url) if path.is_local else path).with_ending(PARTIAL)
            if _check_place(path, overwrite):
                _check_place(beside, True)
                path.try_writing()  # fail before converting if the old one cannot be removed
                _write(cube, beside, origin, check)
                _replace(path, beside)
            else:
                _write(cube, path, origin, check)
            if read_mark(beside) is not None:
                _clear(beside)
                beside.remove()
    except OSError as error:
        raise cannot_write(path, "the store", error) from None
    return open_cube(path)


def chunk_shape(shape: Triple) -> Triple:
    """Of the store for a cube."""
    return tuple(even(size, most) for size, most in zip(shape, CHUNK, strict=True))


def conversion_tiles(voxels: Voxels) -> list[Box]:
    """Boxes of whole chunks, so that each chunk has one writer."""
    z, y, x = chunk_shape(voxels.shape)
    if voxels.reader.is_remote:  # a part of a row costs as much to fetch as all of it
        x *= min(-(-voxels.shape[2] // x), max(task_bytes() // (6 * z * y * x), 1))
    halo = voxels.reader.halo
    return Box.whole(voxels.shape).split(plan_tile(voxels.shape, halo, 16 if any(halo) else 64, (z, y, x)))


def check_store(path: Location, overwrite: bool) -> None:
    """Raise, without writing, if a store could not go there."""
    _check_place(path, overwrite)
    if path.parent is None:  # its replacement is made beside it, which would be another bucket
        raise CubeflowError(f"{path}: a store needs a folder of its own, such as {path / 'cube.zarr'}")
    path.check_writable()


def _check_place(path: Location, overwrite: bool) -> bool:
    """Whether a whole store is there. Raises unless what is there may be replaced."""
    mark = read_mark(path)
    if mark is None and (path.is_file() or any(not n.startswith((LOCK, PARTIAL)) for n in path.names())):
        raise CubeflowError(f"{path} exists and is not a cubeflow store: choose another path, or delete it")
    if mark is not None and mark.get("complete") and not overwrite:
        raise OutputExistsError(f"{path} exists: give --overwrite to replace it")
    is_whole = bool(mark and mark.get("complete"))
    for name in path.names() if is_whole else ():
        if name != ROOT and not name.startswith(".") and not (path / name / ROOT).is_file():
            raise CubeflowError(f"{path / name} is no part of the store, and would be lost with it: move it")
    return is_whole


def _set_mark(path: Location, **mark: Any) -> None:
    attributes = {"cubeflow": {"format_version": FORMAT_VERSION, **mark}}
    group = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    (path / ROOT).write_bytes(json.dumps(group, indent=2).encode())


def _clear(path: Location) -> None:
    """Empty a store. At every moment it is marked as ours, and as incomplete."""
    _set_mark(path, complete=False)
    for name in path.names():
        if name != ROOT and not name.startswith(LOCK):
            (path / name).remove()


def _replace(path: Location, new: Location) -> None:
    _clear(path)
    for name in sorted(new.names(), key=ROOT.__eq__):
        (new / name).move(path / name)
    new.remove()


def _write(cube: xr.DataArray, path: Location, origin: Any, check: Callable[[], None]) -> None:
    cubes = {VARIABLE: cube} | ({} if (variance := variance_of(cube)) is None else {VARIANCE: variance})
    parts = {name: Voxels.of(each.data) for name, each in cubes.items()}
    recipe = _recipe(parts)
    job = recipe or uuid.uuid4().hex
    if (read_mark(path) or {}).get("job") != job:
        _clear(path)
    _set_mark(path, complete=False, origin=origin, job=job)
    for name, data in _metadata_files(cubes).items():
        (path / name).write_bytes(data)
    chunk = chunk_shape(cube.shape)
    whole = _whole_chunks(path, chunk)
    for name, voxels in parts.items():
        store, tiles = StoreReader(path, cube.shape, chunk, name), conversion_tiles(voxels)
        left = [box for box in tiles if any(store.file(at) not in whole for at, _ in box.cells(chunk))]
        if len(left) < len(tiles):
            log.info("resuming convert: %d of %d tiles are done", len(tiles) - len(left), len(tiles))
        voxels.map("convert", partial(_write_tile, store, job), left)
    if recipe != _recipe(parts):
        raise CubeflowError(f"{path}: the cube changed while it was being converted: convert again")
    check()
    _set_mark(path, complete=True, origin=origin, job=job)


def _whole_chunks(path: Location, chunk: Triple) -> set[str]:
    return {name for name, (size, _) in path.tree().items() if size == 4 * math.prod(chunk)}


def has_every_chunk(path: Location, cube: xr.DataArray) -> bool:
    """Whether the store of a cube holds all of its voxels."""
    chunk, names = chunk_shape(cube.shape), [VARIABLE, *{VARIANCE} & set(map(str, cube.coords))]
    stores, whole = [StoreReader(path, cube.shape, chunk, name) for name in names], _whole_chunks(path, chunk)
    return all(store.file(at) in whole for store in stores for at, _ in Box.whole(cube.shape).cells(chunk))


def _recipe(parts: dict[str, Voxels]) -> str | None:
    """A name for these voxels, if another process could tell that it has the same."""
    if any(voxels.arrays or voxels.reader.in_memory for voxels in parts.values()):
        return None
    return Digester()({name: voxels.reader for name, voxels in parts.items()})


def _metadata_files(cubes: dict[str, xr.DataArray]) -> dict[str, bytes]:
    """The coordinates and the metadata of the arrays, by file name."""
    cube, files = cubes[VARIABLE], dict[str, Any]()
    memory = zarr.storage.MemoryStore(files)
    coords = xr.Dataset(coords=cube.drop_vars(VARIANCE, errors="ignore").coords).compute()
    coords.to_zarr(memory, consolidated=False, zarr_format=3)
    extra: dict[str, Any] = {"coordinates": " ".join(str(name) for name in cube.coords if name not in DIMS)}
    for name, each in cubes.items():
        attributes = {
            key: value for key, value in each.attrs.items() if isinstance(value, str | int | float | list)
        }
        zarr.open_group(memory, mode="r+").create_array(
            name,
            shape=cube.shape,
            chunks=chunk_shape(cube.shape),
            dtype="<f4",
            compressors=None,
            fill_value=np.nan,
            dimension_names=DIMS,
            attributes=attributes | (extra if name == VARIABLE else {}),
        )
    return {name: data.to_bytes() for name, data in files.items() if name != ROOT}


def _write_tile(store: StoreReader, job: str, read: ReadBox, box: Box, _: None) -> None:
    block = read(box)
    if (mark := read_mark(store.path)) is None:
        raise out_of_sight(store.path)
    if mark.get("job") == job:
        store.write(box, block)
        if (read_mark(store.path) or {}).get("job") == job:
            return
        # Another run took the store meanwhile. Remove these chunks, which it would read as its own.
        for index, _cell in box.cells(store.chunk):
            (store.path / store.file(index)).remove()
    raise CubeflowError(f"{store.path}: another run has taken the store over")
