"""Open a Zarr store as a cube: one that `convert` wrote, or any other."""

import json
import warnings
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from cubeflow.core.cube import BEAM_COORDS, DIMS, HEADER, VARIANCE, as_cube, check_shape
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader
from cubeflow.engine.tiling import plan_tile
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.store import ROOT, VARIABLE, StoreReader, check_mark, open_dataset, read_mark

_PLAIN_CHUNKS = {
    "data_type": "float32",
    "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
}
_OTHER_FOLDERS = {
    "table.dat": "it is a CASA image: save it with exportfits",
    "image": "it is a Miriad image: save it with fits op=xyout",
    f"{VARIABLE}/{ROOT}": f"it has lost its {ROOT}: convert again",
    "run.json": "it is a run's folder",
}


def lazy_array(source: BlockReader, label: str) -> Any:
    """A source as a Dask array, in tiles that suit any operation."""
    return Voxels(source).lazy(label, plan_tile(source.shape, bytes_per_voxel=48))


def open_store(path: Location) -> xr.DataArray:
    """The cube in a folder."""
    if (mark := read_mark(path)) is not None:
        check_mark(mark)
    elif not any((path / name).exists() for name in (ROOT, ".zgroup", ".zarray")):
        kind = next(
            (text for name, text in _OTHER_FOLDERS.items() if (path / name).exists()), "it is a folder"
        )
        raise CubeflowError(f"not a Zarr store or a FITS file ({kind})")
    try:
        with warnings.catch_warnings(action="ignore"):  # zarr's, about an array that has lost its metadata
            dataset = open_dataset(path)
        for variable in dataset.variables.values():
            check_shape(variable.shape)
        if mark is not None and not any(each.ndim >= 3 for each in dataset.data_vars.values()):
            raise CubeflowError(f"the store is damaged, and has lost {VARIABLE}: convert again")
        if mark is not None and VARIABLE in dataset and _is_as_written(path, dataset):
            return _own(path, dataset, mark.get("job"))
        return _foreign(path, dataset)
    except (CubeflowError, MemoryError):
        raise
    except Exception as error:  # zarr's codecs and parsers share no base class
        if isinstance(error, OSError) and error.errno:
            raise
        raise CubeflowError(f"the store is damaged ({_cause(path, error)})") from None


def _cause(path: Location, error: Exception) -> str:
    return path.censor(str(error).partition("\n")[0]) or type(error).__name__


def _is_as_written(path: Location, dataset: xr.Dataset) -> bool:
    """xarray copies the mark along with a store that it compresses or shards."""
    arrays = [
        json.loads((path / name / ROOT).read_bytes()) for name in (VARIABLE, VARIANCE) if name in dataset
    ]
    return all(array.get(key) == value for array in arrays for key, value in _PLAIN_CHUNKS.items())


def _own(path: Location, dataset: xr.Dataset, job: str | None) -> xr.DataArray:
    stored = dataset[VARIABLE]
    listed = json.loads((path / VARIABLE / ROOT).read_bytes())["attributes"].get("coordinates", "").split()
    if lost := [name for name in (*DIMS, HEADER, *listed) if name not in dataset.variables]:
        raise CubeflowError(f"the store is damaged, and has lost {lost[0]}: convert again")

    def lazy(name: str) -> Any:
        if not all(dataset[name].encoding["chunks"]):
            raise CubeflowError(f"the store is damaged, and {name} has empty chunks: convert again")
        source = StoreReader(path, stored.shape, dataset[name].encoding["chunks"], name, job)
        return lazy_array(source, "read-zarr")

    coords = stored.coords.to_dataset().drop_vars(VARIANCE, errors="ignore").load().coords
    # Zarr fills a lost chunk with 0 or NaN.
    for name in (*DIMS, *(name for name in BEAM_COORDS if name in coords)):
        values = coords[name].values
        if np.isnan(values).all() or (name in DIMS and len(values) > 1 and not values.any()):
            raise CubeflowError(f"the store is damaged, and has lost the values of {name}: convert again")
    cube = xr.DataArray(lazy(VARIABLE), coords, stored.dims, VARIABLE, stored.attrs)
    if VARIANCE in dataset:
        cube.coords[VARIANCE] = DIMS, lazy(VARIANCE), dataset[VARIANCE].attrs
    return as_cube(cube)


def _foreign(path: Location, dataset: xr.Dataset) -> xr.DataArray:
    for name, variable in list(dataset.variables.items()):
        if variable.ndim >= 3:
            guarded = indexing.LazilyIndexedArray(_Guarded(path, variable))
            dataset[name] = xr.Variable(variable.dims, guarded, variable.attrs, variable.encoding)
    return as_cube(dataset.chunk("auto"))


class _Guarded(xr.backends.BackendArray):
    """An array of a store, whose damaged chunks are errors that name it."""

    def __init__(self, path: Location, variable: xr.Variable) -> None:
        self.path, self.variable, self.shape, self.dtype = path, variable, variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        try:
            return self.variable[key].values
        except MemoryError:
            raise
        except Exception as error:
            raise CubeflowError(f"{self.path}: cannot read a chunk ({_cause(self.path, error)})") from None
