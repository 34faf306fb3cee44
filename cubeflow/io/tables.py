"""Read a table of sources as programs, spreadsheets and people save it."""

import csv
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import astropy.units as u
import charset_normalizer
import numpy as np
from astropy.table import MaskedColumn, Table
from astropy.utils.data import get_readable_fileobj
from python_calamine import CalamineError, CalamineWorkbook

from cubeflow.io.frames import frame_of, read_votable
from cubeflow.io.location import Location
from cubeflow.model.columns import known_as
from cubeflow.model.errors import CubeflowError
from cubeflow.model.quantities import parse_unit

Row = tuple[int, list[str]]  # a line's number, and its cells

_ASTROPY = {".fits": "fits", ".fit": "fits", ".vot": "votable", ".xml": "votable", ".tbl": "ascii.ipac"}
_SHEETS = {".xlsx", ".xls", ".ods"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits is taken
_DELIMITERS = "\t;,| "
_PREAMBLE = 1000  # lines, among which the names are looked for
_SIGNS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009", "--   ")
_GAPS = {"", "-", "--", "---", "\u2014", "...", "nan", "na", "n/a", "#n/a", "null", "none"}
_UNIT = re.compile(r"(.+?)\s*(?:[(\[](.*)[)\]]|[_ ](deg|arcsec|arcmin|pix|[kmg]?hz|km/?s|nm))", re.IGNORECASE)
_UNIT_SPELLINGS = {"kms": "km/s", "a": "Angstrom", "å": "Angstrom", "°": "deg", '"': "arcsec", "px": "pix"}
_NOT_UNITS = re.compile(r"j?2000(\.0)?|icrs|fk5|h+\W?m+\W?s[s.]*|d+\W?m+\W?s[s.]*|-*", re.IGNORECASE)
_TOTALS = re.compile(r"((grand |sub)?totals?|sum|mean|average|median):?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand, or one


def read_table(path: str | os.PathLike[str]) -> Table:
    """The table in a FITS, VOTable, IPAC, ECSV, spreadsheet or text file.

    In the last two, the row with the most known column names heads the table.
    """
    if frame := frame_of(table := _read(Location(path))):
        table.meta["sky_frame"] = frame
    return table


def _read(place: Location) -> Table:
    suffixes = [suffix.lower() for suffix in Path(str(place)).suffixes]
    try:
        with get_readable_fileobj(BytesIO(place.read_bytes()), encoding="binary") as file:  # undoes gzip
            content = file.read()
        if formats := [_ASTROPY[suffix] for suffix in suffixes if suffix in _ASTROPY]:
            with warnings.catch_warnings(action="ignore", category=u.UnitsWarning):  # of erg and Å
                warnings.filterwarnings("ignore", "hdu= was not specified")  # the first table is meant
                read = read_votable if formats[-1] == "votable" else partial(Table.read, format=formats[-1])
                return read(BytesIO(content))
        if _SHEETS & set(suffixes):
            book = CalamineWorkbook.from_filelike(BytesIO(content))
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
                for name in book.sheet_names
            ]
            rows = [[(at, list(map(_typed, row))) for at, row in enumerate(sheet, 1)] for sheet in sheets]
            return _table(max(rows, key=lambda sheet: _heading(sheet)[0]))
        readings = charset_normalizer.from_bytes(content, threshold=np.inf, cp_isolation=_ENCODINGS)
        text = min(
            readings, key=lambda each: min(map(_ENCODINGS.index, each.could_be_from_charset)), default=""
        )
        lines = str(text).translate(_SIGNS).splitlines()
        if any(line.startswith("# %ECSV") for line in lines[:1]):
            return _ecsv(lines)
        delimiter = max(_DELIMITERS, key=lambda each: _heading(_split(lines[:_PREAMBLE], each))[0])
        return _table(_split(lines, delimiter), spaced=delimiter == " ")
    except OSError as error:
        raise CubeflowError(error.strerror or str(error)) from None
    except CubeflowError:
        raise
    except (ValueError, csv.Error, CalamineError) as error:
        raise CubeflowError(f"not a table that can be read ({str(error).splitlines()[0]})") from None


def _ecsv(lines: list[str]) -> Table:
    try:
        return Table.read(lines, format="ascii.ecsv")
    except ValueError:
        raise CubeflowError("its ECSV header is damaged, or does not list the columns below it") from None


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
    """How well the best row passes for the names, and its index."""
    known = [{known_as(_name(cell)[0]) for cell in cells} - {None} for _, cells in rows[:_PREAMBLE]]
    # A comment may speak of the columns too, and comes earlier.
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
        raise CubeflowError("the file is empty, or is not text")
    heading = rows[at := _heading(rows)[1]][1]
    names, units = map(list, zip(*map(_name, heading), strict=True))
    rows = [row for row in rows[at + 1 :] if row[1] != heading]
    if rows and len(below := rows[0][1]) == len(names) and _are_units(below):
        units = [unit or other for unit, other in zip(units, rows.pop(0)[1], strict=True)]
    rows = [row for row in rows if not row[1][0].startswith("#") and "".join(row[1]).strip("-=+|:` ")]
    while rows and _TOTALS.fullmatch(next(filter(None, rows[-1][1]))):
        rows.pop()
    for number, cells in rows:
        if any(cells[len(names) :]) or (len(cells) < len(names) and (spaced or len(cells) == 1)):
            raise CubeflowError(
                f"line {number} has {len(cells)} values for the {len(names)} columns {', '.join(names)}: "
                "quote a value that holds the separator, and begin a remark with #"
            )
    columns = [[cells[at] if at < len(cells) else "" for _, cells in rows] for at in range(len(names))]
    labels = [known_as(name) in ("id", "name") for name in names]
    numbers = [cells for cells, label in zip(columns, labels, strict=True) if not label]
    point = _decimal_mark(numbers) if any("," in "".join(cells) for cells in numbers) else "."
    table = Table()
    for name, unit, cells, label in zip(names, units, columns, labels, strict=True):
        if name in table.colnames and known_as(name):
            raise CubeflowError(f"two columns are named {name}: keep one")
        if name and name not in table.colnames:
            table[name] = _labels(cells) if label else _column(name, cells, point)
            table[name].unit = _unit(unit)
    return table


def _are_units(cells: list[str]) -> bool:
    units = [_unit(cell) for cell in cells if not re.match(r"[+-]?[\d.,]+([eE:\s]|$)", cell)]
    return len(units) == len(cells) and any(
        unit and not isinstance(unit, u.UnrecognizedUnit) for unit in units
    )


def _decimal_mark(columns: Iterable[list[str]]) -> str:
    """The one that the file's numbers show beyond doubt; empty if none or both do."""
    marks = set()
    for cell in (cell for cells in columns for cell in cells if not _EITHER.fullmatch(cell)):
        if match := _DECIMAL.fullmatch(cell):
            marks.add(match[1])
        elif (match := _GROUPED.fullmatch(cell)) and match[3]:
            marks.add(match[3][0])
        if len(marks) > 1:
            return ""
    return "".join(marks)


def _labels(cells: list[str]) -> MaskedColumn:
    """Integers if each reads back as it was written, and text otherwise."""
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in cells)
    return MaskedColumn(np.array(cells, str).astype(int if whole else str), mask=[not cell for cell in cells])


def _column(name: str, cells: list[str], point: str) -> MaskedColumn:
    """Numbers if all are, and otherwise text in which those that are numbers are plain."""
    gaps = [cell.lower() in _GAPS for cell in cells]
    plain = ["nan" if gap else _plain(name, cell, point) for cell, gap in zip(cells, gaps, strict=True)]
    try:
        return MaskedColumn(np.array(plain, float), mask=gaps)
    except ValueError:
        return MaskedColumn(plain, mask=gaps)


def _plain(name: str, cell: str, point: str) -> str:
    if point == "." and cell.replace(".", "", 1).lstrip("-").isdigit():
        return cell
    if _EITHER.fullmatch(cell):
        if "," in cell and not point and known_as(name):
            raise CubeflowError(
                f"the {name} {cell!r} may mean {cell.replace(',', '.')} or {cell.replace(',', '')}: write one"
            )
        if "," in cell:
            return cell.replace(",", "." if point == "," else "")
        if point == "," and known_as(name):
            raise CubeflowError(
                f"the {name} {cell!r} has a point, and other numbers a decimal comma: use one"
            )
        return cell
    if match := _GROUPED.fullmatch(cell):
        return cell.replace(match[1], "").replace(",", ".")
    return cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell
