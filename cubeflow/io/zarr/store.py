"""The Zarr store: its layout, and reading and writing its chunks.

Chunks are uncompressed, because noise does not compress. A task can therefore read only the
rows that it needs of a chunk, where zarr-python would read all of it.
"""

import errno
import json
import math
import os
import socket
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.boxes import Box, Part, Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.storage.ranges import IN_FLIGHT, byte_range, strides_of

FORMAT_VERSION = 1
CHUNK = (64, 128, 128)
VARIABLE, ROOT = "data", "zarr.json"


def read_mark(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The `cubeflow` attribute of a store, or None if `path` is not one of ours."""
    try:
        return dict(json.loads((Location(path) / ROOT).read_bytes())["attributes"]["cubeflow"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
        return None


def check_mark(mark: dict[str, Any]) -> None:
    """Refuse a store that cannot be read whole."""
    if mark.get("format_version") != FORMAT_VERSION:
        raise CubeflowError(f"the store has format version {mark.get('format_version')}: upgrade cubeflow")
    if not mark.get("complete"):
        raise CubeflowError("the store is incomplete, because its conversion was interrupted: convert again")


def open_dataset(path: Location) -> xr.Dataset:
    """Any Zarr group, with nothing read but its coordinates."""

    import zarr  # slow to import, and FITS files need none

    store = zarr.storage.LocalStore(path.url, read_only=True) if path.is_local else path.url  # :: is no chain

    def read(*_: Any) -> xr.Dataset:
        try:
            return xr.open_zarr(store, chunks=None, consolidated=False)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            cause = path.censor(str(error).splitlines()[0])
            raise CubeflowError(f"not a Zarr store that xarray can open ({cause})") from None

    return path.call(read)


def out_of_sight(path: Location) -> CubeflowError:
    """The error for a task that does not find what the client saw."""
    return CubeflowError(
        f"{path.absolute}: a task on {socket.gethostname()} does not find it. Either it was removed, or the "
        "workers share no disk with the client, and the cube and --store must be URLs such as s3://"
    )


class StoreReader(BlockReader):
    """The voxels of a store that `convert` wrote, in the conversion `job` if that is known."""

    def __init__(
        self, path: Location, shape: Triple, chunk: Triple, name: str = VARIABLE, job: str | None = None
    ) -> None:
        self.path, self.shape, self.chunk, self.name, self.job = path, shape, tuple(chunk), name, job

    def changed(self) -> str | None:
        mark = read_mark(self.path) if self.job else None
        return None if mark is None or mark.get("job") == self.job else self.path

    @property
    def is_remote(self) -> bool:
        return not self.path.is_local

    def file(self, index: Triple) -> str:
        """A chunk's name within the store."""
        return f"{self.name}/c/{index[0]}/{index[1]}/{index[2]}"

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block, parts = np.empty(box.shape, self.dtype), list(box.parts(self.chunk))
        try:
            for at in range(0, len(parts), IN_FLIGHT):
                batch = parts[at : at + IN_FLIGHT]
                (self._fetch if self.is_remote else self._copy)(batch, block)
        except (FileNotFoundError, EOFError) as error:
            raise self._damaged([f"/{self.file(part.index)}" for part in batch], error) from None
        except OSError as error:
            raise cannot(self.path, "read it", error) from None
        return block

    def _fetch(self, parts: list[Part], block: np.ndarray) -> None:
        strides = strides_of(self.chunk, 4)
        ranges = [(f"/{self.file(part.index)}", *byte_range(part.in_cell, strides)) for part in parts]
        for part, data in zip(parts, self.path.read_ranges(ranges), strict=True):
            block[part.in_box] = np.ndarray(part.shape, "<f4", data, 0, strides)

    def _copy(self, parts: list[Part], block: np.ndarray) -> None:
        from cubeflow.io.zarr.chunk_file import read_box  # numba is slow to import, and headers need none

        for part in parts:
            file = os.open(f"{self.path.url}/{self.file(part.index)}", os.O_RDONLY)
            try:
                if os.fstat(file).st_size != 4 * math.prod(self.chunk):
                    raise EOFError
                if not read_box(file, self.chunk, part.cell_start, part.shape, block, part.box_start):
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
            finally:
                os.close(file)

    def _damaged(self, names: list[str], error: Exception) -> CubeflowError:
        if read_mark(self.path) is None:
            return out_of_sight(self.path)
        size = 4 * math.prod(self.chunk)
        name = next((n for n in names if (self.path.with_ending(n).info() or {}).get("size") != size), "")
        cause = "truncated or overwritten" if isinstance(error, EOFError) else "missing"
        index = ", ".join(name.split("/")[-3:])
        return CubeflowError(f"{self.path}: chunk ({index}) is {cause}: delete the store, and make it again")

    def write(self, box: Box, block: np.ndarray) -> None:
        """Write a box of whole chunks, blank ones too. A chunk has its full size only once it is whole."""
        buffer = np.empty(self.chunk, "<f4")
        for part in box.parts(self.chunk):
            if part.shape != buffer.shape:
                buffer.fill(np.nan)
            buffer[part.in_cell] = block[part.in_box]
            if self.is_remote:
                (self.path / self.file(part.index)).write_bytes(buffer.tobytes())
                continue
            file = Path(self.path.url, self.file(part.index))
            file.parent.mkdir(parents=True, exist_ok=True)
            # Without truncating: a task that was given up for lost may still write the same bytes.
            with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
                stream.write(buffer.data)
