"""Open a Zarr store as a cube: one that `convert` wrote, or any other."""

import json
import warnings
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from cubeflow.core.coordinates import PIXEL_COORDS
from cubeflow.core.cube import BEAM_COORDS, DIMS, HEADER, VARIANCE, as_cube, check_shape
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader
from cubeflow.engine.tiling import plan_tile
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.checksums import crc_of, read_manifest
from cubeflow.io.zarr.dataset import open_dataset
from cubeflow.io.zarr.store import ROOT, VARIABLE, StoreReader, check_mark, read_mark

_LAYOUT = {
    "data_type": "float32",
    "fill_value": "NaN",
    "dimension_names": list(DIMS),
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
}
_BYTES, _CRC = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
_RESCALING = {"scale_factor", "add_offset", "missing_value"}  # attributes by which xarray changes values
_OTHER_FOLDERS = {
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
        if readers := _readers(path, dataset, mark or {}):
            return _own(dataset, readers)
        return _foreign(path, dataset)
    except (CubeflowError, MemoryError):
        raise
    except Exception as error:  # zarr's codecs and parsers share no base class
        if isinstance(error, OSError) and error.errno:
            raise
        raise CubeflowError(f"the store is damaged ({_cause(path, error)})") from None


def _cause(path: Location, error: Exception) -> str:
    return path.censor(str(error).partition("\n")[0]) or type(error).__name__


def _readers(path: Location, dataset: xr.Dataset, mark: dict[str, Any]) -> dict[str, StoreReader]:
    """Of the voxels and any variance; none unless both are laid out as `convert` writes them.

    xarray may copy the mark to a store that it has rearranged, and may erase it from one that it has not.
    So each array's own metadata decide.
    """
    readers = {}
    for name in (VARIABLE, VARIANCE) if VARIABLE in dataset else ():
        if name not in dataset:
            continue
        if not (path / name / ROOT).exists():  # Zarr 2
            return {}
        array, variable = json.loads(text := (path / name / ROOT).read_bytes()), dataset[name]
        shape, chunk, has_crc = variable.shape, variable.encoding["chunks"], _CRC in array["codecs"]
        if tuple(array["shape"]) != shape:
            raise CubeflowError("its consolidated metadata are out of date: run zarr.consolidate_metadata")
        if not all(chunk):
            raise CubeflowError(f"the store is damaged, and {name} has empty chunks: convert again")
        is_plain = (
            all(array.get(key) == value for key, value in _LAYOUT.items())
            and array["codecs"] in ([_BYTES], [_BYTES, _CRC])
            and not _RESCALING & array["attributes"].keys()
            and np.isnan(variable.encoding.get("_FillValue", np.nan))
        )
        # `convert` writes every chunk, and xarray leaves out blank ones. A missing chunk is known to be
        # lost if the mark lists the blank ones of this grid, or if the array is as `convert` wrote it.
        is_untouched = "_FillValue" not in array["attributes"]
        if "blank" in mark:
            knows_lost = (mark["shape"], mark["chunks"]) == (list(shape), list(chunk))
        elif mark:  # version 1
            knows_lost = is_untouched
        else:
            knows_lost = read_manifest(path)[0].get(f"{name}/{ROOT}") == crc_of(text).hex()
        if not (is_plain and knows_lost):
            return {}
        listed = [*DIMS, HEADER, *array["attributes"].get("coordinates", "").split()]
        if is_untouched and (lost := [each for each in listed if each not in dataset.variables]):
            raise CubeflowError(f"the store is damaged, and has lost {lost[0]}: convert again")
        blank = mark.get("blank", {}).get(name, "")
        readers[name] = StoreReader(path, shape, chunk, name, mark.get("job"), has_crc, blank)
    return readers


def _own(dataset: xr.Dataset, readers: dict[str, StoreReader]) -> xr.DataArray:
    stored = dataset[VARIABLE]
    coords = stored.coords.to_dataset().drop_vars(VARIANCE, errors="ignore").load().coords
    # Zarr fills a lost chunk with 0 or NaN.
    pixels = (*DIMS, *PIXEL_COORDS.values())
    for name in (name for name in (*pixels, *BEAM_COORDS) if name in coords):
        values = coords[name].values
        if np.isnan(values).all() or (name in pixels and len(values) > 1 and not values.any()):
            raise CubeflowError(f"the store is damaged, and has lost the values of {name}: convert again")
    cube = xr.DataArray(
        lazy_array(readers[VARIABLE], "read-zarr"), coords, stored.dims, VARIABLE, stored.attrs
    )
    if VARIANCE in dataset:
        cube.coords[VARIANCE] = DIMS, lazy_array(readers[VARIANCE], "read-zarr"), dataset[VARIANCE].attrs
    return as_cube(cube)


def _foreign(path: Location, dataset: xr.Dataset) -> xr.DataArray:
    for name, variable in list(dataset.variables.items()):
        if variable.ndim >= 3:
            guarded = indexing.LazilyIndexedArray(_Guarded(path, variable))
            dataset[name] = xr.Variable(variable.dims, guarded, variable.attrs, variable.encoding)
    dataset = dataset.chunk("auto")
    if VARIABLE in dataset and HEADER in dataset:  # one of ours, beside which a user may have put others
        known = [name for name in (HEADER, VARIANCE, *BEAM_COORDS, *PIXEL_COORDS.values()) if name in dataset]
        dataset = dataset.set_coords(known)[[VARIABLE]]
    return as_cube(dataset).transpose(*DIMS)  # the variance may have an order of its own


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
