"""An astronomer's verdicts on sources, kept by position so that they outlive a catalogue's numbering."""

import logging
import os
import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table, vstack

from cubeflow.core.column_names import numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import C_KMS
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import sky_of
from cubeflow.io.tables.read import all_columns, read_table
from cubeflow.run.mark_matching import PLACE, Places, match_marks, places_of

log = logging.getLogger("cubeflow")
FORMAT_VERSION = 1
MARKS = "marks.csv"
_SPELLINGS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject", "": ""}


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula.

    >>> as_text("=1+1"), as_text("NGC 2903")
    ("'=1+1", 'NGC 2903')
    """
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r\n]", cell) else cell


def marks_for(run: Location | None, marks: Any) -> Any:
    """The marks given; or those in a run's folder, unless `marks` is False; or None. Bad ones are refused."""
    if marks is None and run is not None and (run / MARKS).is_file():
        marks = run / MARKS
    if marks is None or marks is False:
        return None
    read_marks(marks)
    return marks


def read_marks(source: Any) -> Table:
    """From a file or a table: `mark`, which is accept or reject, `name`, and the columns of `PLACE`."""
    try:
        table = read_table(source := Location(source)) if isinstance(source, str | os.PathLike) else source
        if not isinstance(table, Table):
            raise CubeflowError(f"marks must be a file or an astropy Table, not {type(table).__name__}")
        return _checked(table)
    except CubeflowError as error:
        raise error.about(source) from None


def _checked(table: Table) -> Table:
    columns = all_columns(table)
    if "mark" not in columns or not ({"ra", "dec"} <= set(columns) or {"x", "y"} <= set(columns)):
        raise CubeflowError(
            f"marks need the columns mark, and ra and dec or x and y, and have {table.colnames}"
        )
    words, names = (
        [" ".join(str(v or "").split()) for v in columns[key].tolist()]
        if key in columns
        else [""] * len(table)
        for key in ("mark", "name")
    )
    for row, word in enumerate(words, 1):
        if word.lower() not in _SPELLINGS:
            raise CubeflowError(f"mark {row} must be accept, reject or empty, and is {word!r}")
    marks = Table(
        {"mark": np.array([_SPELLINGS[word.lower()] for word in words], "U6"), "name": np.array(names, str)}
    )
    if {"ra", "dec"} <= set(columns):
        sky = sky_of(table, ("ra", "dec")).icrs
        columns |= {"ra": sky.ra, "dec": sky.dec}
    if "z" in columns and not {"x", "y"} <= set(columns):
        columns.setdefault("redshift", columns.pop("z"))
    for name, (_, unit, _) in (PLACE | {"version": ("", u.one, 0)}).items():
        marks[name] = (
            numbers_in(columns[name], name, unit, gaps=True)
            if name in columns
            else np.full(len(marks), np.nan)
        )
    if "redshift" in columns:
        speeds = C_KMS * numbers_in(columns["redshift"], "redshift", u.one, gaps=True)
        marks["velocity"] = np.where(np.isnan(marks["velocity"]), speeds, marks["velocity"])
    if "freq" in columns and columns["freq"].unit is None:  # as in a catalogue
        marks["freq"] *= u.Hz.to(u.MHz)
    for name, (_, unit, _) in PLACE.items():
        marks[name].unit = unit  # so that they can be read again
    if (marks["version"] > FORMAT_VERSION).any():
        raise CubeflowError("these marks need a newer cubeflow")
    faults = {
        "has no position": ~np.isfinite(marks["ra"] + marks["dec"]) & ~np.isfinite(marks["x"] + marks["y"]),
        "has a freq below 1 MHz: name its unit, as in freq_mhz": marks["freq"] < 1,
        "needs a positive radius and width": (marks["radius"] <= 0) | (marks["width"] <= 0),
    }
    for fault, rows in faults.items():
        if len(wrong := np.flatnonzero(rows & (marks["mark"] != ""))):
            raise CubeflowError(f"mark {wrong[0] + 1} {fault}")
    marks.remove_column("version")
    marks.meta["format_version"] = FORMAT_VERSION
    return marks[marks["mark"] != ""]


def match_anew(ours: Places, marks: Table, applied: Table | None) -> tuple[np.ndarray, Table]:
    """As `match_marks`, for a catalogue to which marks were `applied` before. Also gives those applied now.

    A mark that has removed its source is `spent`, or it would take the next nearest too.
    """
    spent = marks[:0] if applied is None else applied[applied["spent"]]
    live = np.flatnonzero(~np.isin(_keys(marks), _keys(spent)))
    matched, now = np.append(live, -1)[match_marks(ours, marks[live])], marks.copy()
    now["spent"] = np.ones(len(now), bool)
    now["spent"][live] = np.isin(live, matched) & (marks["mark"][live] == "reject")
    earlier = spent[~np.isin(_keys(spent), _keys(marks))]
    return matched, vstack([now, earlier]) if len(earlier) else now


def cells_of(places: Any) -> list[tuple[str, ...]]:
    """Each place as a file of marks has it."""
    columns = [
        ["" if np.isnan(value) else f"{value:.{digits}f}" for value in np.asarray(places[name])]
        for name, (_, _, digits) in PLACE.items()
    ]
    return list(zip(*columns, strict=True))


def _keys(marks: Table) -> np.ndarray:
    return np.array([",".join(cells) for cells in cells_of(marks)], str)


def apply_marks(
    catalog: Table,
    marks: Any,
    only_accepted: bool = False,
    lines: Table | None = None,
    applied: Table | None = None,
) -> tuple[Table, Table]:
    """The rows that are not rejected, with a column `mark` that says "accept" or is empty; and the marks."""
    table = read_marks(marks)
    matched, applied = match_anew(places_of(catalog, lines), table, applied)
    verdicts = np.append(np.asarray(table["mark"]), "")[matched]
    accepted, rejected = ((verdicts == word).sum() for word in ("accept", "reject"))
    name = Location(marks) if isinstance(marks, str | os.PathLike) else "marks"
    log.info("%s: %d accepted, %d rejected and left out", name, accepted, rejected)
    if lost := (table["mark"] == "accept").sum() - accepted:
        log.warning("%s: no source lies at %d of the accepted positions", name, lost)
    catalog = catalog.copy()
    catalog["mark"] = Column(verdicts, description="accept, if the source was accepted by eye")
    return catalog[verdicts == "accept" if only_accepted else verdicts != "reject"], applied
