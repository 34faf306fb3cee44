"""ECSV, the format of cubeflow's own tables, also after an editor or a spreadsheet has saved it."""

import csv
import re
from io import StringIO

import numpy as np
from astropy.table import Column, Table
from pydantic import TypeAdapter

from cubeflow.core.errors import CubeflowError

_SIGNATURE = re.compile(r'[\s"]*#[\s",;]*%ECSV')
_PREAMBLE = 20  # lines
_ROWS_AT_ONCE = 4096
_BARE = re.compile(r'[^\s"]+')  # text that needs no quotes


def ecsv_bytes(table: Table) -> bytes:
    """In UTF-8, whatever the locale. astropy takes ten times as long over plain columns as `_cells` does."""
    is_plain = all(
        isinstance(c, Column) and c.ndim == 1 and c.dtype.kind in "fiubU" for c in table.itercols()
    )
    (table[:0] if is_plain else table).write(text := StringIO(), format="ascii.ecsv")
    parts = [text.getvalue().encode()]
    for first in range(0, len(table) * is_plain, _ROWS_AT_ONCE):
        columns = [_cells(each[first : first + _ROWS_AT_ONCE]) for each in table.itercols()]
        columns[0] = [b'"%s"' % cell if cell.startswith(b"#") else cell for cell in columns[0]]  # no remark
        parts.append(b"\n".join(map(b" ".join, zip(*columns, strict=True))) + b"\n")
    return b"".join(parts)


def _cells(column: Column) -> list[bytes]:
    values = np.asarray(column)
    if values.dtype == float or values.dtype.kind in "iu":  # with the fewest digits that lose nothing
        cells = TypeAdapter(list).dump_json(values.tolist())[1:-1].split(b",")
        is_spelt_alike = (
            (values == 0) | ((abs(values) >= 1e-4) & (abs(values) < 1e16)) | np.ma.getmask(column)
        )
        for row in np.flatnonzero(~is_spelt_alike).tolist():
            cells[row] = str(values[row]).encode()
    else:
        words = values.astype(str).tolist()
        cells = [(w if _BARE.fullmatch(w) else '"' + w.replace('"', '""') + '"').encode() for w in words]
    for row in np.flatnonzero(np.ma.getmask(column)).tolist():
        cells[row] = b'""'
    return cells


def ecsv_start(lines: list[str]) -> int | None:
    """The line on which the header begins, if there is one."""
    return next((at for at, line in enumerate(lines[:_PREAMBLE]) if _SIGNATURE.match(line)), None)


def read_ecsv(lines: list[str]) -> Table:
    """The table, or an error that says what the edit broke."""
    if (start := ecsv_start(lines)) is None:
        raise CubeflowError("it has no ECSV header, which holds the units: keep the lines that begin with #")
    lines = _rejoined([line for line in lines[start:] if line.strip()])
    if not re.fullmatch(r"# %ECSV \d+\.\d+", lines[0].strip()):
        raise CubeflowError(
            "a spreadsheet has split its ECSV header into cells: use TOPCAT, astropy or a text editor"
        )
    try:
        return Table.read(lines, format="ascii.ecsv")
    except (ValueError, KeyError, TypeError, IndexError, csv.Error) as error:
        cause = str(error).partition("\n")[0]
    if row := re.search(
        r"columns \((\d+)\) inconsistent with data columns \((\d+)\) at data line (\d+)", cause
    ):
        raise CubeflowError(
            f"row {int(row[3]) + 1} has {row[2]} values for {row[1]} columns: separate them by spaces, "
            'quote one that holds a space, and write "" for a gap'
        )
    if "failed to convert" in cause:
        raise CubeflowError(f'{cause}; write numbers with a decimal point, and "" for a gap')
    raise CubeflowError("its ECSV header is damaged, or does not list the columns below it")


def _rejoined(lines: list[str]) -> list[str]:
    """A spreadsheet that took the file for CSV has padded each line with separators, or quoted it."""
    padding = re.search(r"[,;\t](?=[,;\t]*$)", lines[0])
    if not padding and not any(line.startswith('"#') for line in lines):
        return lines
    delimiter = padding[0] if padding else "\t"
    joined = (delimiter.join(cells).rstrip(delimiter) for cells in csv.reader(lines, delimiter=delimiter))
    return [line for line in joined if line]
