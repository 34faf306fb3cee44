"""Write a cube as a Zarr store."""

import logging
import os
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Triple, even
from cubeflow.core.cube import DIMS, VARIANCE, variance_of
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.digest import Digester
from cubeflow.engine.execute import progress_bars
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.stages import resuming
from cubeflow.engine.tiling import plan_tile, task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.journal import cannot_write
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.lock import locked
from cubeflow.io.zarr.checksums import crc_of, pack_flags, write_manifest
from cubeflow.io.zarr.place import (
    check_replaceable,
    check_store,
    clear,
    is_replacement,
    replacement_of,
    set_mark,
)
from cubeflow.io.zarr.store import CHUNK, REMOTE_SIDE, ROOT, VARIABLE, StoreReader, out_of_sight, read_mark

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
            beside = replacement_of(path)
            if check_replaceable(path, overwrite):
                if read_mark(beside) is not None and not is_replacement(beside):
                    raise CubeflowError(f"{beside} is in the way of the store that replaces {path}: move it")
                check_replaceable(beside, True)
                path.try_writing()  # fail before converting if the old one cannot be removed
                set_mark(beside, **(mark := _write(cube, beside, origin, check)), is_replacement=True)
                clear(path, mark["arrays"])
                for name in mark["arrays"]:
                    (beside / name).move(path / name)
            else:
                mark = _write(cube, path, origin, check)
            set_mark(path, **mark)
            if is_replacement(beside):
                clear(beside, [])
                beside.remove()
    except OSError as error:
        raise cannot_write(path, "the store", error) from None
    return open_cube(path)


def chunk_shape(shape: Triple, place: Location) -> Triple:
    """Of the store for a cube."""
    z, *sky = (even(size, most) for size, most in zip(shape, CHUNK, strict=True))
    return (z, *sky) if place.is_local else (z, *(min(side, REMOTE_SIDE) for side in sky))


def conversion_tiles(voxels: Voxels, chunk: Triple) -> list[Box]:
    """Boxes of whole chunks, so that each chunk has one writer."""
    z, y, x = chunk
    if voxels.reader.is_remote:  # a part of a row costs as much to fetch as all of it
        x *= min(-(-voxels.shape[2] // x), max(task_bytes() // (6 * z * y * x), 1))
    halo = voxels.reader.halo
    return Box.whole(voxels.shape).split(plan_tile(voxels.shape, halo, 16 if any(halo) else 64, (z, y, x)))


def arrays_of(cube: xr.DataArray) -> dict[str, xr.DataArray]:
    """The voxels and any variance, by their names in a store."""
    return {VARIABLE: cube} | ({} if (variance := variance_of(cube)) is None else {VARIANCE: variance})


def _write(cube: xr.DataArray, path: Location, origin: Any, check: Callable[[], None]) -> dict[str, Any]:
    """Write the arrays, and give the mark that declares them complete."""
    cubes = arrays_of(cube)
    parts = {name: Voxels.of(each.data) for name, each in cubes.items()}
    chunk = chunk_shape(cube.shape, path)
    recipe, files = _recipe(parts, chunk), _metadata_files(cubes, chunk)
    job, arrays = recipe or uuid.uuid4().hex, sorted({name.partition("/")[0] for name in files})
    earlier = read_mark(path) or {}
    if (earlier.get("job"), earlier.get("arrays")) != (job, arrays):
        clear(path, arrays)
    mark = {"origin": origin, "job": job, "arrays": arrays}
    set_mark(path, complete=False, **mark)
    for name, data in files.items():
        (path / name).write_bytes(data)
    stores = {name: StoreReader(path, cube.shape, chunk, name) for name in parts}
    chunk_bytes = stores[VARIABLE].chunk_bytes
    whole = {name for name, (size, _) in path.tree().items() if size == chunk_bytes}
    written: dict[str, bytes] = {}
    for name, voxels in parts.items():
        store, tiles = stores[name], conversion_tiles(voxels, chunk)
        left = [box for box in tiles if any(store.file(at) not in whole for at, _ in box.cells(chunk))]
        if len(left) < len(tiles):
            log.info("resuming convert: %d of %d tiles are done", len(tiles) - len(left), len(tiles))
        with resuming(None):  # the store itself shows what is done
            voxels.map("convert", partial(_write_tile, store, job), left, take=written.update)
    if recipe != _recipe(parts, chunk):
        raise CubeflowError(f"{path}: the cube changed while it was being converted: convert again")
    checksums, of_blank = (
        write_manifest(path, chunk_bytes, written),
        crc_of(np.full(chunk, np.nan, "<f4")).hex(),
    )
    grid = [at for at, _ in Box.whole(cube.shape).cells(chunk)]
    blank = {
        name: pack_flags([checksums.get(store.file(at)) == of_blank for at in grid])
        for name, store in stores.items()
    }
    check()
    return {"complete": True, **mark, "shape": cube.shape, "chunks": chunk, "blank": blank}


def _recipe(parts: dict[str, Voxels], chunk: Triple) -> str | None:
    """A name for these voxels, if another process could tell that it has the same."""
    if any(voxels.arrays or voxels.reader.in_memory for voxels in parts.values()):
        return None
    return Digester()((chunk, {name: voxels.reader for name, voxels in parts.items()}))


def _metadata_files(cubes: dict[str, xr.DataArray], chunk: Triple) -> dict[str, bytes]:
    """The coordinates and the metadata of the arrays, by file name."""
    import zarr  # slow to import
    from zarr.codecs import Crc32cCodec

    cube, files = cubes[VARIABLE], dict[str, Any]()
    memory = zarr.storage.MemoryStore(files)
    coords = xr.Dataset(coords=cube.drop_vars(VARIANCE, errors="ignore").coords).compute()
    checked = {"compressors": [Crc32cCodec()]}
    encoding = {name: checked | {"chunks": each.shape} for name, each in coords.coords.items()}
    coords.drop_encoding().to_zarr(memory, consolidated=False, zarr_format=3, encoding=encoding)
    extra: dict[str, Any] = {"coordinates": " ".join(str(name) for name in cube.coords if name not in DIMS)}
    for name, each in cubes.items():
        attributes = {
            key: value for key, value in each.attrs.items() if isinstance(value, str | int | float | list)
        }
        zarr.open_group(memory, mode="r+").create_array(
            name,
            shape=cube.shape,
            chunks=chunk,
            dtype="<f4",
            compressors=checked["compressors"],
            fill_value=np.nan,
            dimension_names=DIMS,
            attributes=attributes | (extra if name == VARIABLE else {}),
        )
    return {name: data.to_bytes() for name, data in files.items() if name != ROOT}


def _write_tile(store: StoreReader, job: str, read: ReadBox, box: Box, _: None) -> dict[str, bytes]:
    block = read(box)
    if (mark := read_mark(store.path)) is None:
        raise out_of_sight(store.path)
    if mark.get("job") == job:
        checksums = store.write(box, block)
        if (read_mark(store.path) or {}).get("job") == job:
            return checksums
        # Another run took the store meanwhile. Remove these chunks, which it would read as its own.
        for index, _cell in box.cells(store.chunk):
            (store.path / store.file(index)).remove()
    raise CubeflowError(f"{store.path}: another run has taken the store over")
