"""Open a FITS file, packed or not, on a disk or at a URL."""

import bz2
import errno
import gzip
import lzma
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import IO, Any

from astropy.io import fits

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location

RECORD = 2880
HEADER_RECORDS = 10_000  # in all of a file's headers; astropy holds what it reads until it meets an END
_PACKINGS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (b"\x1f\x8b", gzip.open),
    "bzip2": (b"BZh", bz2.open),
    "xz": (b"\xfd7zXZ", lzma.open),
}
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive: unpack it", b"\x1f\x9d": "a .Z archive: unpack it"}
_OTHER_FORMATS |= {b"\x89HDF": "HDF5", b"version https://git-lfs": "a Git LFS pointer: fetch its data"}
# Astropy loops over these counts, which the standard keeps below 1000, and seeks back by a negative size.
_IMPOSSIBLE_COUNT = re.compile(
    rb"(?:.{80})*?(?=(?:Z?NAXIS|TFIELDS) *= *\+?0*[1-9]\d{3}|(?:NAXIS\d+|[PG]COUNT) *= *-)"
    rb"(\w+) *= *([-+\d]+)",
    re.DOTALL,
)
_TAIL_RATIO, _TAIL_BYTES = 16, 2**30  # a packed file may hold this much beyond what is used of it
_STORAGE_ERRORS = (FileNotFoundError, PermissionError, ConnectionError, TimeoutError)


class _HeaderError(Exception):
    """Of a type that astropy does not take for the end of the file."""


def packing_of(path: Location) -> str | None:
    """How a file is compressed as a whole, whatever its name says."""
    with path.open() as file:
        start = file.read(8)
    return next((name for name, (magic, _) in _PACKINGS.items() if start.startswith(magic)), None)


@contextmanager
def open_hdus(path: Location, packing: str | None = None, scale: bool = False) -> Iterator[fits.HDUList]:
    """With `scale`, BSCALE and BZERO are applied. Whatever is wrong with the file becomes one error."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open())
            file = stack.enter_context(_PACKINGS[packing][1](file)) if packing else file
            _check_start(file.read(32))
            file.seek(0)
            vars(file)["read"] = _guarded(file.read)  # astropy goes by the file's type, so no wrapper will do
            stack.callback(vars(file).pop, "read", None)
            yield stack.enter_context(fits.open(file, do_not_scale_image_data=not scale))
    except (CubeflowError, MemoryError):
        raise
    except _HeaderError as error:
        raise CubeflowError(str(error)) from None
    except Exception as error:  # astropy and its codecs fail in many ways on a damaged file
        if isinstance(error, _STORAGE_ERRORS) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        cause = str(error).split(". ")[0].strip("\"' \n").partition("\n")[0] or type(error).__name__
        cause = "it is truncated or damaged" if cause.startswith("Empty or corrupt") else cause
        raise CubeflowError(f"not a readable FITS file ({path.censor(cause)})") from None


@contextmanager
def quiet_hdus(path: Location, packing: str | None, scale: bool = False) -> Iterator[fits.HDUList]:
    """The same without astropy's remarks on the headers. Not for tasks, since threads share the filter."""
    with warnings.catch_warnings(action="ignore"), open_hdus(path, packing, scale) as hdus:
        yield hdus


def _check_start(start: bytes) -> None:
    if not start.startswith(b"SIMPLE"):
        known = {magic: name for name, (magic, _) in _PACKINGS.items()}
        kinds = _OTHER_FORMATS | {magic: f"packed twice, with {name}" for magic, name in known.items()}
        kind = next((text for magic, text in kinds.items() if start.startswith(magic)), None)
        cause = f"it is {kind}" if kind else f"it starts with {start[:15]!r}" if start else "it is empty"
        raise CubeflowError(f"not a readable FITS file ({cause})")


def _guarded(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    """Wrap `read` to refuse endless or damaged headers. Astropy reads only headers a record at a time."""
    records = 0

    def checked(size: int = -1) -> bytes:
        nonlocal records
        if (records := records + (size == RECORD)) > HEADER_RECORDS:
            raise _HeaderError(
                f"its headers run past {36 * HEADER_RECORDS:,} cards or {HEADER_RECORDS:,} HDUs: "
                "an END card is missing, or the cube needs a file of its own"
            )
        data = read(size)
        if size == RECORD and (card := _IMPOSSIBLE_COUNT.match(data)):
            raise _HeaderError(f"its header is damaged: {card[1].decode()} cannot be {card[2].decode()}")
        return data

    return checked


def data_end(hdu: Any) -> int:
    """The offset just past an HDU's data, whose padding may be missing. Refuses a file that is shorter."""
    place = hdu.fileinfo()
    end, file = (
        place["datLoc"] + (place["datSpan"] if hasattr(hdu, "tile_shape") else hdu.size),
        place["file"],
    )
    if file.compression and file.tell() < end:  # astropy has mostly been there, and going back is slow
        file.seek(end)
    if (size := file.tell() if file.compression else file.size) < end:
        raise CubeflowError(f"the file is truncated: its header promises {end} bytes, and it has {size}")
    return int(end)


@lru_cache(maxsize=4)
def unpacked(path: Location, packing: str, version: str, needed: int) -> IO[bytes]:
    """A temporary copy of the first `needed` bytes, since a packed stream cannot be read out of order."""
    if (free := shutil.disk_usage(folder := tempfile.gettempdir()).free) < needed:
        raise CubeflowError(
            f"unpacking it takes {needed / 1e9:.3g} GB, and {folder} has {free / 1e9:.3g} GB: set TMPDIR"
        )
    with ExitStack() as on_failure, path.open() as file, _PACKINGS[packing][1](file) as packed:
        plain = on_failure.enter_context(tempfile.NamedTemporaryFile(prefix="cubeflow-", suffix=".fits"))
        size = 0
        try:
            while data := packed.read(2**22):  # to the end, where the checksum is
                plain.write(memoryview(data)[: max(needed - size, 0)])
                if (size := size + len(data)) > _TAIL_RATIO * needed + _TAIL_BYTES:
                    raise CubeflowError("it holds far more than this cube: unpack it yourself")
            plain.flush()
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise CubeflowError(f"cannot unpack it ({path.censor(str(error))})") from None
        on_failure.pop_all()
    return plain
