"""Open a FITS file, packed or not, on a disk or at a URL."""

import bz2
import gzip
import lzma
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import IO, Any

from astropy.io import fits

from cubeflow.io.location import Location
from cubeflow.model.errors import CubeflowError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gzip": gzip.open, "bzip2": bz2.open, "lzma": lzma.open}
_ENDINGS = {"gz": "gzip", "bz2": "bzip2", "xz": "lzma"}


@contextmanager
def open_hdus(path: Location, scale: bool = False) -> Iterator[fits.HDUList]:
    """With `scale`, BSCALE and BZERO are applied."""
    with ExitStack() as stack:
        file: Any = path.url if path.is_local else stack.enter_context(path.open())
        if not path.is_local and (kind := _ENDINGS.get(path.lower().rpartition(".")[2])):
            file = stack.enter_context(DECOMPRESSORS[kind](file))  # astropy recognises local files only
        yield stack.enter_context(fits.open(file, do_not_scale_image_data=not scale))


@contextmanager
def checked_hdus(path: Location, scale: bool = False) -> Iterator[fits.HDUList]:
    """The same, and whatever is wrong with the file becomes one error."""
    try:
        with warnings.catch_warnings(action="ignore"), open_hdus(path, scale) as hdus:
            yield hdus
    except CubeflowError:
        raise
    except (OSError, EOFError, ValueError, TypeError, KeyError, zlib.error, fits.VerifyError) as error:
        cause = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise CubeflowError(f"not a readable FITS file ({path.censor(cause)})") from None


@lru_cache(maxsize=4)
def unpacked(path: Location, compression: str, version: str) -> IO[bytes]:
    """A temporary plain copy, since a compressed stream cannot be read out of order."""
    plain = tempfile.NamedTemporaryFile(prefix="cubeflow-", suffix=".fits")  # noqa: SIM115
    with path.open() as file, DECOMPRESSORS[compression](file) as packed:
        shutil.copyfileobj(packed, plain, 2**22)
    plain.flush()
    return plain
