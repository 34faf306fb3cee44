"""The Zarr store: its layout, and reading and writing its chunks.

Chunks are uncompressed, because noise does not compress. A task can therefore read only the
rows that it needs of a chunk, where zarr-python would read all of it. Since version 2, each
chunk ends in a checksum.
"""

import errno
import json
import math
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow.core.boxes import Box, Part, Triple
from cubeflow.core.errors import CubeflowError, InputError
from cubeflow.engine.readers import TRUSTED, BlockReader, Chunks
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.io.storage.ranges import IN_FLIGHT, byte_range, strides_of
from cubeflow.io.zarr.checksums import CRC_BYTES, crc_of, is_intact, is_intact_file, unpack_flags

FORMAT_VERSION = 2
CHUNK = (64, 128, 128)
# On the sky, in object storage. A server sends whole planes of a chunk, so a cutout costs less if they are
# small. A disk reads just the rows, and may limit the number of files.
REMOTE_SIDE = 64
VARIABLE, ROOT = "data", "zarr.json"


class DamagedChunk(InputError):
    """A chunk does not match its size or its checksum."""


def read_mark(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The `cubeflow` attribute of a store, or None if `path` is not one of ours."""
    try:
        return dict(json.loads((Location(path) / ROOT).read_bytes())["attributes"]["cubeflow"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
        return None


def check_mark(mark: dict[str, Any]) -> None:
    """Refuse a store that cannot be read whole."""
    if mark.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise CubeflowError(f"the store has format version {mark.get('format_version')}: upgrade cubeflow")
    if not mark.get("complete"):
        raise CubeflowError("the store is incomplete, because its conversion was interrupted: convert again")


def out_of_sight(path: Location) -> CubeflowError:
    """The error for a task that does not find what the client saw."""
    return CubeflowError(
        f"{path.absolute}: a task on {socket.gethostname()} does not find it. Either it was removed, or the "
        "workers share no disk with the client, and the cube and --store must be URLs such as s3://"
    )


@dataclass(eq=False)
class StoreReader(BlockReader):
    """The voxels of one array, laid out as `convert` writes it."""

    path: Location
    shape: Triple
    chunk: Triple
    name: str = VARIABLE
    job: str | None = None  # the conversion that wrote it, if known
    has_crc: bool = True
    blank: str = ""  # the chunks that hold only NaN, from `pack_flags`; a copy by zarr-python lacks them

    @property
    def chunk_bytes(self) -> int:
        """The size of a chunk's file."""
        return 4 * math.prod(self.chunk) + CRC_BYTES * self.has_crc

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
        take, check = self._fetch if self.is_remote else self._copy, self.has_crc and TRUSTED not in chunks
        try:
            for at in range(0, len(parts), IN_FLIGHT):
                batch = parts[at : at + IN_FLIGHT]
                try:
                    take(batch, block, check)
                except (FileNotFoundError, EOFError):  # blank, damaged, or on a server that has no ranges
                    for part in batch:
                        block[part.in_box] = self._whole_chunk(part.index)[part.in_cell]
        except OSError as error:
            raise cannot(self.path, "read it", error) from None
        return block

    def _fetch(self, parts: list[Part], block: np.ndarray, check: bool) -> None:
        """To `check` a chunk, the part that holds its middle plane is fetched with all of it."""
        strides, whole = strides_of(self.chunk, 4), (0, self.chunk_bytes)
        spans = [byte_range(part.in_cell, strides) for part in parts]
        ranges = [
            whole if check and 0 <= self.chunk[0] // 2 - part.cell_start[0] < part.shape[0] else span
            for part, span in zip(parts, spans, strict=True)
        ]
        names = [f"/{self.file(part.index)}" for part in parts]
        fetched = self.path.read_ranges([(name, *each) for name, each in zip(names, ranges, strict=True)])
        for part, (first, _), (start, stop), data in zip(parts, spans, ranges, fetched, strict=True):
            if check and (start, stop) == whole and not is_intact(data):
                raise EOFError
            block[part.in_box] = np.ndarray(part.shape, "<f4", data, first - start, strides)

    def _copy(self, parts: list[Part], block: np.ndarray, check: bool) -> None:
        """To `check` a chunk, a process reads all of it when it first needs a part."""
        from cubeflow.io.storage.float_file import read_box  # numba is slow to import, and headers need none

        for part in parts:
            file = os.open(name := f"{self.path.url}/{self.file(part.index)}", os.O_RDONLY)
            try:
                status = os.fstat(file)
                if status.st_size != self.chunk_bytes or (
                    check and not is_intact_file(name, status.st_ino, status.st_ctime_ns)
                ):
                    raise EOFError
                if not read_box(
                    file, 0, self.chunk, part.cell_start, part.shape, block, part.box_start, False
                ):
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
            finally:
                os.close(file)

    def _whole_chunk(self, index: Triple) -> np.ndarray:
        """Its voxels, or an error that says what is wrong with it."""
        chunk = f"{self.path}: chunk {index} of {self.name}"
        try:
            data = (self.path / self.file(index)).read_bytes()
        except FileNotFoundError:
            if not (self.path / self.name / ROOT).exists():
                raise out_of_sight(self.path) from None
            grid = Box.whole(self.shape).coarsen(self.chunk).shape
            if self.blank and unpack_flags(self.blank)[np.ravel_multi_index(index, grid)]:
                return np.broadcast_to(np.float32("nan"), self.chunk)
            raise CubeflowError(
                f"{chunk} is missing: restore it, or make the store again. If you blanked it with xarray "
                "or zarr, write it with write_empty_chunks=True"
            ) from None
        if len(data) != self.chunk_bytes or (self.has_crc and not is_intact(data)):
            raise DamagedChunk(f"{chunk} is truncated or overwritten: restore it, or make the store again")
        return np.ndarray(self.chunk, "<f4", data)

    def write(self, box: Box, block: np.ndarray) -> dict[str, bytes]:
        """Write a box of whole chunks, blank ones too, and give their checksums by name.

        A chunk has its full size only once it is whole.
        """
        buffer, checksums = np.empty(self.chunk, "<f4"), {}
        for part in box.parts(self.chunk):
            if part.shape != buffer.shape:
                buffer.fill(np.nan)
            buffer[part.in_cell] = block[part.in_box]
            if np.isnan(buffer[0, 0, 0]) and np.isnan(buffer).all():
                buffer.fill(np.nan)  # NaN has many bit patterns, and a blank chunk is known by its checksum
            checksums[self.file(part.index)] = crc = crc_of(buffer)
            if self.is_remote:
                (self.path / self.file(part.index)).write_bytes(b"".join([buffer.data, crc]))
                continue
            file = Path(self.path.url, self.file(part.index))
            file.parent.mkdir(parents=True, exist_ok=True)
            # Without truncating: a task that was given up for lost may still write the same bytes.
            with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
                stream.writelines([buffer.data, crc])
        return checksums
