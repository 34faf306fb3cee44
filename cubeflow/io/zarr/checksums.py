"""What a store's checksums tell: whether a chunk is intact, and whether the store is as `convert` left it."""

import base64
import json
import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import google_crc32c
import numpy as np

from cubeflow.io.storage.location import Location

CRC_BYTES = 4  # Zarr's codec `crc32c` appends them to a chunk, in little-endian order
MANIFEST = "data/checksums.json"  # within an array, where Zarr ignores files that it does not know
_RESIDUE = 0x48674BC7  # the CRC-32C of any bytes followed by their own CRC-32C
_PIECE_BYTES = 2**18  # stays in the processor's cache
_CHUNK_NAME = re.compile(r"(data|variance)/c(/\d+){3}")
_AT_ONCE = 256  # requests


def crc_of(data: bytes | np.ndarray) -> bytes:
    """What follows these bytes in a chunk."""
    return int(google_crc32c.value(data)).to_bytes(CRC_BYTES, "little")


def is_intact(chunk: bytes) -> bool:
    """Whether a chunk matches the checksum at its end."""
    return bool(google_crc32c.value(chunk) == _RESIDUE)


@lru_cache(2**14)
def is_intact_file(name: str, inode: int, changed_ns: int) -> bool:
    """Likewise for a file on a disk. It is read once, until its inode or its time of change is another."""
    crc, piece = 0, np.empty(_PIECE_BYTES, np.uint8)
    with Path(name).open("rb", buffering=0) as file:
        while size := file.readinto(piece.data):
            crc = google_crc32c.extend(crc, piece[:size])
    return crc == _RESIDUE


def pack_flags(flags: Sequence[bool]) -> str:
    """As text: bits, deflated, in Base64.

    >>> unpack_flags(pack_flags([False, True, True]))[:3].tolist()
    [0, 1, 1]
    """
    return base64.b64encode(zlib.compress(np.packbits(np.array(flags, bool)).tobytes())).decode()


def unpack_flags(text: str) -> np.ndarray:
    """The flags, padded with zeros to a multiple of eight."""
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8))


def write_manifest(path: Location, chunk_bytes: int, known: dict[str, bytes]) -> dict[str, str]:
    """Record the checksum of each file in a store's arrays, and give them by name. `known` ones are kept."""
    sizes = _array_files(path)
    unknown = {name: size for name, size in sizes.items() if name not in known or size != chunk_bytes}
    checksums = {name: known[name].hex() for name in sizes if name not in unknown}
    checksums |= _checksums(path, unknown, chunk_bytes)
    (path / MANIFEST).write_bytes(json.dumps({"chunk_bytes": chunk_bytes, "crc32c": checksums}).encode())
    return checksums


def read_manifest(path: Location) -> tuple[dict[str, str], int]:
    """The checksums by file name, and the size of a chunk's file. A copy or a store of version 1 has none."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        return dict(manifest["crc32c"]), manifest["chunk_bytes"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}, 0


def compare_with_manifest(path: Location) -> tuple[bool, bool]:
    """Whether nothing was edited or added since `convert`, and whether nothing was lost or cut either.

    Of a chunk, only the checksum at its end is read. Neither holds for a store that has no manifest.
    """
    (written, chunk_bytes), sizes = read_manifest(path), _array_files(path)
    attributes = json.loads((path / "zarr.json").read_bytes())["attributes"]
    if not written or set(attributes) != {"cubeflow"} or not sizes.keys() <= written.keys():
        return False, False
    found = _checksums(path, sizes, chunk_bytes)
    return found.items() <= written.items(), found == written


def _array_files(path: Location) -> dict[str, int]:
    return {
        name: size
        for name, (size, _) in path.tree().items()
        if name not in ("zarr.json", MANIFEST) and "/." not in f"/{name}"
    }


def _checksums(path: Location, sizes: dict[str, int], chunk_bytes: int) -> dict[str, str]:
    """A chunk of the wrong size has none."""
    found = {name: crc_of((path / name).read_bytes()) for name in sizes if not _CHUNK_NAME.fullmatch(name)}
    chunks = [name for name, size in sizes.items() if name not in found and size == chunk_bytes]
    for at in range(0, len(chunks), _AT_ONCE):
        batch = chunks[at : at + _AT_ONCE]
        ends = path.read_ranges([(f"/{name}", chunk_bytes - CRC_BYTES, chunk_bytes) for name in batch])
        found |= zip(batch, ends, strict=True)
    return {name: crc.hex() for name, crc in found.items()}
