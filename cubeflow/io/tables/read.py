"""Read a table of sources as programs, spreadsheets and people save it."""

import csv
import logging
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from io import BytesIO
from itertools import pairwise
from typing import Any

import astropy.units as u
from astropy.table import Table
from python_calamine import CalamineError, CalamineWorkbook

from cubeflow.core.column_names import columns_of, known_as
from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import parse_unit
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.cells import decimal_mark, label_column, value_column
from cubeflow.io.tables.ecsv import ecsv_start, read_ecsv
from cubeflow.io.tables.frames import frame_of, read_votable
from cubeflow.io.tables.text import is_workbook, lines_of, read_content

Row = tuple[int, list[str]]  # a line's number, and its cells

MOST_MB = 1000
_DELIMITERS = "\t;,| "
_PREAMBLE = 1000  # lines, among which the names are looked for
_SIGNS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009“”„", '--   """')
_UNIT = re.compile(r"(.+?)\s*(?:[(\[](.*)[)\]]|[_ ](deg|arcsec|arcmin|pix|[kmg]?hz|km/?s|nm))", re.IGNORECASE)
_UNIT_SPELLINGS = {"kms": "km/s", "a": "Angstrom", "å": "Angstrom", "°": "deg", '"': "arcsec", "px": "pix"}
log = logging.getLogger("cubeflow")
_NOT_UNITS = re.compile(r"j?2000(\.0)?|icrs|fk5|h+\W?m+\W?s[s.]*|d+\W?m+\W?s[s.]*|-*", re.IGNORECASE)
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?", re.IGNORECASE)


def read_table(path: str | os.PathLike[str]) -> Table:
    """The table in a FITS, VOTable, IPAC, SExtractor, ECSV, spreadsheet or text file.

    In the last two, the row with the most known column names heads the table.
    """
    place = Location(path)
    try:
        with warnings.catch_warnings(action="ignore", category=u.UnitsWarning):  # of erg and Å
            warnings.filterwarnings("ignore", "hdu= was not specified")  # the first table is meant
            table = _read(read_content(place, MOST_MB), place.lower())
    except CubeflowError as error:
        raise error.about(place) from None
    except (OSError, ValueError, csv.Error, CalamineError) as error:
        cause = str(error).partition("\n")[0]
        raise CubeflowError(f"{place}: not a table that can be read ({cause})") from None
    if frame := frame_of(table):
        table.meta["sky_frame"] = frame
    return table


def all_columns(table: Table) -> dict[str, Any]:
    """`columns_of`, and the others by their names in lower case, with _ between words."""
    return {key_of(name): table[name] for name in table.colnames} | columns_of(table)


def key_of(name: str) -> str:
    """A column's name as `all_columns` spells it."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _read(content: bytes, name: str) -> Table:
    """The content says what it is, since people save CSV as .xls and workbooks as .csv."""
    if content.startswith(b"SIMPLE  ="):
        return Table.read(BytesIO(content), format="fits")
    if re.match(rb"(?s)\W*<.{0,9999}?VOTABLE", content):
        return read_votable(BytesIO(content))
    if is_workbook(content):
        book = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = [book.get_sheet_by_name(each, load_merged_cells=False) for each in book.sheet_names]
        pages = [
            [(at, list(map(_typed, row))) for at, row in enumerate(sheet.to_python(False), 1)]
            for sheet in sheets
        ]
        return _table(max(pages, key=lambda sheet: _heading(sheet)[0]))
    if ecsv_start(lines := lines_of(content)) is not None:
        return read_ecsv(lines)
    if re.match(r"#\s+1\s+[A-Z]\w+.*\n#\s+\d+\s+[A-Z]\w+", "\n".join(lines[:2])):  # numbered columns
        return Table.read(lines, format="ascii.sextractor")
    if name.endswith((".tbl", ".tbl.gz")):
        return Table.read(lines, format="ascii.ipac")
    lines = [line if line.isascii() else line.translate(_SIGNS) for line in lines]
    delimiter = max(_DELIMITERS, key=lambda each: _heading(_split(lines[:_PREAMBLE], each))[0])
    rows = _split(lines, delimiter)
    _check_quotes(rows, delimiter)
    if delimiter == " " and not _is_even(rows):  # in aligned columns, one space may lie within a value
        aligned = _split((re.sub(r"\s{2,}", "\t", line.strip()) for line in lines), "\t")
        rows = aligned if _is_even(aligned) and _heading(aligned)[0] >= _heading(rows)[0] else rows
    return _table(rows, spaced=delimiter == " ")


def _is_even(rows: list[Row]) -> bool:
    """Whether each row below the heading has a value for each of its names."""
    heading, *below = [cells for _, cells in rows[_heading(rows)[1] :]] or [[]]
    return all(len(cells) == len(heading) for cells in below if any(cells) and not cells[0].startswith("#"))


def _check_quotes(rows: list[Row], delimiter: str) -> None:
    """A cell may run over several lines, but one that is left open swallows the rows below it."""
    for (before, _), (number, cells) in pairwise([(0, []), *rows]):
        below = [line for cell in cells for line in cell.split("\n")[1:]] if number > before + 1 else []
        if any(line.count(delimiter) >= max(len(cells) - 1, 1) for line in below):
            raise CubeflowError(f"line {before + 1} opens a quote and does not close it")


def _typed(value: Any) -> str:
    """A spreadsheet's cell as text. It keeps a typed 03:40:56.6 as a time, and 7 as 7.0."""
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value.total_seconds()), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:.0f}:{minutes % 60:.0f}:{seconds:f}"
    return (
        repr(value).removesuffix(".0") if isinstance(value, float) else str(value).translate(_SIGNS).strip()
    )


def _split(lines: Iterable[str], delimiter: str) -> list[Row]:
    if delimiter == " ":  # a unit in brackets stays with its name
        lines = (re.sub(r"(?<=\w) (?=[(\[])", "", line.replace("\t", " ").strip()) for line in lines)
        lines = (re.sub(r"^#\s+", "#", line) for line in lines)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]


def _heading(rows: Sequence[Row]) -> tuple[tuple[int, int], int]:
    """The score and the index of the row with the most known column names."""
    known = [{known_as(_name(cell)[0]) for cell in cells} - {None} for _, cells in rows[:_PREAMBLE]]
    # A comment may name the columns too, so it loses a tie.
    ranks = [
        (len(names), not "".join(cells).startswith("#"))
        for names, (_, cells) in zip(known, rows, strict=False)
    ]
    return max(zip(ranks, range(len(ranks)), strict=True), key=lambda pair: pair[0], default=((0, 0), 0))


def _name(cell: str) -> tuple[str, str]:
    """A heading's name and its unit."""
    cell = cell.lstrip("#").strip()
    match = None if known_as(cell) and not cell.endswith((")", "]")) else _UNIT.fullmatch(cell)
    return (match[1], match[2] or match[3] or "") if match else (cell, "")


def _unit(text: str) -> u.UnitBase | None:
    if _NOT_UNITS.fullmatch(text := text.strip("#()[] ")):
        return None
    text = _UNIT_SPELLINGS.get(text.lower(), text)
    return (
        u.hourangle
        if text.lower() in ("h", "hours")
        else parse_unit(text) or u.Unit(text, parse_strict="silent")
    )


def _table(rows: list[Row], spaced: bool = False) -> Table:
    if not (rows := [row for row in rows if any(row[1])]):
        raise CubeflowError("the file is empty")
    heading = rows[at := _heading(rows)[1]][1]
    names, units = map(list, zip(*map(_name, heading), strict=True))
    for place, cell in enumerate(heading):
        if cell.isidentifier() and cell != names[place] and names[place] in heading:
            names[place], units[place] = cell, ""  # flux_kms beside flux is another column
    rows = [row for row in rows[at + 1 :] if row[1] != heading]
    if rows and len(below := rows[0][1]) == len(names) and _are_units(below):
        units = [unit or other for unit, other in zip(units, rows.pop(0)[1], strict=True)]
    if left := [
        n for n, cells in rows if re.match(r"#\w", cells[0]) and len(cells) == len(names) and not spaced
    ]:
        log.warning("%d rows begin with # and are passed over as remarks, from line %d", len(left), left[0])
    rows = [row for row in rows if not row[1][0].startswith("#") and "".join(row[1]).strip("-=+|:` ")]
    while rows and _is_total(rows[-1][1], names):
        rows.pop()
    for number, cells in rows:
        if any(cells[len(names) :]) or (len(cells) < len(names) and (spaced or len(cells) == 1)):
            raise CubeflowError(
                f"line {number} has {len(cells)} values for the {len(names)} columns {', '.join(names)}: "
                "quote a value that holds the separator, and begin a remark with #"
            )
    columns = [[cells[at] if at < len(cells) else "" for _, cells in rows] for at in range(len(names))]
    labels = [known_as(name) in ("id", "name", "comment") or name == "DE-" for name in names]
    numbers = [cells for cells, label in zip(columns, labels, strict=True) if not label]
    point = decimal_mark(numbers) if any("," in "".join(cells) for cells in numbers) else "."
    table = Table()
    for name, unit, cells, label in zip(names, units, columns, labels, strict=True):
        if re.fullmatch(r"(?i)B?1950(\.0)?", unit):
            table.meta["sky_frame"], unit = "FK4 1950", ""
        elif known_as(name) == "velocity" and unit.lower() in ("radio", "optical"):
            name, unit = "v_rad" if unit.lower() == "radio" else name, ""
        if name in table.colnames and known_as(name):
            raise CubeflowError(f"two columns are named {name}: keep one")
        if name and name not in table.colnames:
            table[name] = label_column(cells) if label else value_column(name, cells, point)
            table[name].unit = _unit(unit)
    return table


def _is_total(cells: list[str], names: list[str]) -> bool:
    """Whether a row is a spreadsheet's sum. A comment may say anything."""
    filled = (cell for cell, name in zip(cells, names, strict=False) if cell and known_as(name) != "comment")
    return bool(_TOTALS.fullmatch(next(filled, "")))


def _are_units(cells: list[str]) -> bool:
    units = [_unit(cell) for cell in cells if not re.match(r"[+-]?[\d.,]+([eE:\s]|$)", cell)]
    return len(units) == len(cells) and any(
        unit and not isinstance(unit, u.UnrecognizedUnit) for unit in units
    )
