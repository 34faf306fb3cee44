"""The Zarr store: its layout, and reading and writing its chunks.

Chunks are uncompressed, because noise does not compress. A task can therefore map a chunk and
touch only the rows it needs, where zarr-python would read all of it.
"""

import json
import math
import mmap
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.model.errors import CubeflowError
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.sources import Chunks, Source

FORMAT_VERSION = 1
CHUNK = (64, 128, 128)
VARIABLE = "data"


def read_mark(path: Path) -> dict[str, Any] | None:
    """The `cubeflow` attribute of a store, or None if `path` is not one of ours."""
    try:
        return dict(json.loads((path / "zarr.json").read_bytes())["attributes"]["cubeflow"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_mark(mark: dict[str, Any]) -> None:
    """Refuse a store that cannot be read whole."""
    if mark.get("format_version") != FORMAT_VERSION:
        raise CubeflowError(f"the store has format version {mark.get('format_version')}: upgrade cubeflow")
    if not mark.get("complete"):
        raise CubeflowError("the store is incomplete, because its conversion was interrupted: convert again")


def open_dataset(path: Path) -> xr.Dataset:
    """Any Zarr group, with nothing read but its coordinates."""
    try:
        return xr.open_zarr(path, chunks=None, consolidated=False)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CubeflowError(f"not a Zarr store that xarray can open ({str(error).splitlines()[0]})") from None


class StoreSource(Source):
    """The voxels of a store that `convert` wrote."""

    def __init__(self, path: Path, shape: Triple, chunk: Triple, name: str = VARIABLE) -> None:
        self.path, self.shape, self.chunk, self.name = path.resolve(), shape, chunk, name

    def _file(self, index: Triple) -> str:
        return f"{self.path}/{self.name}/c/{index[0]}/{index[1]}/{index[2]}"

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = np.empty(box.shape, self.dtype)
        for index, held in box.cells(self.chunk):
            part = held.clip(box)
            try:
                with open(self._file(index), "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow here)
                    mapped = mmap.mmap(file.fileno(), 4 * held.size, access=mmap.ACCESS_READ)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "it is truncated")
                raise CubeflowError(
                    f"{self.path}: chunk {index} is damaged ({cause}): convert again"
                ) from None
            block[part.within(box)] = np.ndarray(self.chunk, "<f4", mapped)[part.within(held)]
        return block

    def write(self, box: Box, block: np.ndarray) -> None:
        """Write a box of whole chunks. Each chunk has one writer, and all-blank chunks are written too."""
        buffer = np.empty(self.chunk, "<f4")
        for index, held in box.cells(self.chunk):
            part = held.clip(box)
            if part.size < math.prod(self.chunk):
                buffer.fill(np.nan)
            buffer[part.within(held)] = block[part.within(box)]
            file = Path(self._file(index))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(buffer.data)
