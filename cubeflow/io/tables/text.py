"""The bytes and the lines of a file that people edit."""

import re
from io import BytesIO

from astropy.utils.data import get_readable_fileobj

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods, and .xls


def read_content(place: Location, most_mb: int) -> bytes:
    """A file's bytes, without any gzip or the like. A larger one, such as a cube, is refused unread."""
    most, content = most_mb * 10**6, b""
    try:
        if is_small := ((place.info() or {}).get("size") or 0) <= most:
            with get_readable_fileobj(BytesIO(place.read_bytes()), encoding="binary") as file:
                content = file.read(most + 1)
    except (OSError, EOFError) as error:
        raise CubeflowError(getattr(error, "strerror", None) or str(error)) from None
    if not is_small or len(content) > most:
        raise CubeflowError(f"it is larger than {most_mb} MB, the most for such a file: is it the right one?")
    return content


def is_workbook(content: bytes) -> bool:
    """Whether it begins as a spreadsheet program's own file does."""
    return content.startswith(_WORKBOOKS)


def lines_of(content: bytes) -> list[str]:
    r"""Of UTF-8, UTF-16 or Windows-1252 text, with any line ends.

    >>> lines_of("é\r\nb".encode("utf-16")) == lines_of("é\rb".encode("cp1252")) == ["é", "b"]
    True
    """
    if is_workbook(content):
        raise CubeflowError("it is a spreadsheet or a document, and must be plain text")
    # A byte-order mark outranks these encodings. Of no bytes at all, it would log a warning.
    from bs4 import UnicodeDammit  # slow to import

    text = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text[:4]:
        raise CubeflowError("it is not text, or has an unusual encoding: save it as UTF-8")
    return re.split(r"\r*\n|\r", text.replace("\0", ""))
