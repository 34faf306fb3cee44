"""Write a cube as a Zarr store."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from cubeflow.io.open import open_cube
from cubeflow.io.store import CHUNK, FORMAT_VERSION, StoreSource, read_mark
from cubeflow.model.cube import DIMS, VARIANCE, variance_of
from cubeflow.model.errors import CubeflowError
from cubeflow.tiles.boxes import Box, even
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.plan import plan_tile
from cubeflow.tiles.run import progress_bars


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

    Parameters
    ----------
    cube : path or cube
        Anything that `open_cube` takes, a lazy result included.
    store : path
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
    path, cube = Path(store).expanduser(), open_cube(cube, **overrides)
    mark = read_mark(path)
    if mark is None and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CubeflowError(f"{path} exists and is not a cubeflow store: choose another path")
    if mark is not None and mark.get("complete") and not overwrite:
        raise CubeflowError(f"{path} exists: give --overwrite to replace it")
    # The old store stays until the new one is whole, since it may be what the new one is made from.
    target = (
        path.resolve().with_name(f"{path.resolve().name}.partial") if mark and mark.get("complete") else path
    )
    try:
        if read_mark(target) is not None:
            shutil.rmtree(target)
        with progress_bars(progress):
            _write(cube, target, origin)
        if target != path:
            shutil.rmtree(path.resolve())
            target.rename(path.resolve())
    except OSError as error:
        raise CubeflowError(f"{target}: cannot write the store ({error.strerror or error})") from None
    return open_cube(path)


def _write(cube: xr.DataArray, path: Path, origin: Any) -> None:
    chunk = tuple(even(size, most) for size, most in zip(cube.shape, CHUNK, strict=True))
    mark = {"format_version": FORMAT_VERSION, "complete": False, "origin": origin}
    if path.is_dir():
        path.rmdir()
    skeleton = xr.Dataset(coords=cube.drop_vars(VARIANCE, errors="ignore").coords, attrs={"cubeflow": mark})
    skeleton.to_zarr(path, mode="w-", consolidated=False, zarr_format=3)
    group = zarr.open_group(path, mode="r+")
    extra = " ".join(str(name) for name in cube.coords if name not in DIMS)
    if (variance := variance_of(cube)) is not None:
        _write_array(group, StoreSource(path, cube.shape, chunk, VARIANCE), variance, {})
    _write_array(group, StoreSource(path, cube.shape, chunk), cube, {"coordinates": extra})
    group.attrs["cubeflow"] = mark | {"complete": True}


def _write_array(group: zarr.Group, store: StoreSource, cube: xr.DataArray, extra: dict[str, Any]) -> None:
    attributes = {
        key: value for key, value in cube.attrs.items() if isinstance(value, str | int | float | list)
    }
    group.create_array(
        store.name,
        shape=cube.shape,
        chunks=store.chunk,
        dtype="<f4",
        compressors=None,
        fill_value=np.nan,
        dimension_names=DIMS,
        attributes=attributes | extra,
    )
    voxels = Voxels.of(cube.data)
    tile = plan_tile(cube.shape, voxels.source.halo, 16 if any(voxels.source.halo) else 64, store.chunk)
    voxels.map("convert", partial(_write_tile, store), Box.whole(cube.shape).split(tile))


def _write_tile(store: StoreSource, read: Reader, box: Box, _: None) -> None:
    store.write(box, read(box))
