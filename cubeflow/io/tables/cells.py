"""From a column's cells to numbers, as any country writes them."""

import re
from collections.abc import Iterable

import numpy as np
from astropy.table import MaskedColumn

from cubeflow.core.column_names import known_as
from cubeflow.core.errors import CubeflowError

_GAPS = {"", "-", "--", "---", "\u2014", "...", "nan", "na", "n/a", "#n/a", "null", "none"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand, or one


def decimal_mark(columns: Iterable[list[str]]) -> str:
    """The decimal mark that the file's numbers prove; empty if they prove neither, or both."""
    marks = set()
    for cell in (cell for cells in columns for cell in cells if not _EITHER.fullmatch(cell)):
        if match := _DECIMAL.fullmatch(cell):
            marks.add(match[1])
        elif (match := _GROUPED.fullmatch(cell)) and match[3]:
            marks.add(match[3][0])
        if len(marks) > 1:
            return ""
    return "".join(marks)


def label_column(cells: list[str]) -> MaskedColumn:
    """Integers if each reads back as it was written, and text otherwise."""
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in cells)
    return MaskedColumn(np.array(cells, str).astype(int if whole else str), mask=[not cell for cell in cells])


def value_column(name: str, cells: list[str], point: str) -> MaskedColumn:
    """Numbers if all are, and otherwise text in which the numbers are spelled as in Python."""
    gaps = [cell.lower() in _GAPS for cell in cells]
    texts = [
        "nan" if gap else _as_python_number(name, cell, point) for cell, gap in zip(cells, gaps, strict=True)
    ]
    try:
        return MaskedColumn(np.array(texts, float), mask=gaps)
    except ValueError:
        return MaskedColumn(texts, mask=gaps)


def _as_python_number(name: str, cell: str, point: str) -> str:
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
