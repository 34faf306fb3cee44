"""ECSV, the format of cubeflow's own tables, also after an editor or a spreadsheet has saved it."""

import csv
import re
from io import StringIO

from astropy.table import MaskedColumn, Table

from cubeflow.core.errors import CubeflowError

_SIGNATURE = re.compile(r'[\s"]*#[\s",;]*%ECSV')
_PREAMBLE = 20  # lines


def ecsv_bytes(table: Table) -> bytes:
    """In UTF-8, whatever the locale."""
    # astropy writes a masked column nine times more slowly, so those without a gap lose their mask.
    columns = [
        each.filled() if isinstance(each, MaskedColumn) and not each.mask.any() else each
        for each in table.itercols()
    ]
    Table(columns, meta=table.meta, copy=False).write(text := StringIO(), format="ascii.ecsv")
    return text.getvalue().encode()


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
