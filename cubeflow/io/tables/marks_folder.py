"""The marks in a run's folder, where a browser may have left several files."""

import logging
import re
from typing import Any

import numpy as np
from astropy.table import Table, vstack

from cubeflow.io.storage.location import Location
from cubeflow.io.tables.marks import cells_of, read_marks

log = logging.getLogger("cubeflow")
MARKS = "marks.csv"
_DOWNLOADED = re.compile(r"marks( ?\(\d+\))?\.csv")  # browsers number the later downloads


def marks_files(run: Location) -> list[Location]:
    """`marks.csv`, `marks (1).csv` and so on."""
    try:
        names = run.names()
    except OSError:  # a web server lists nothing
        names = []
    files = [run / name for name in sorted({MARKS, *filter(_DOWNLOADED.fullmatch, names)})]
    return [file for file in files if file.is_file()]


def marks_in(run: Location) -> tuple[Location | None, Location | Table | None]:
    """The file that was saved last; and the marks that count, which are that file or a merged table."""
    files = marks_files(run)
    if len(files) < 2:
        return (files[0], files[0]) if files else (None, None)
    tables = {file: read_marks(file) for file in files}
    # Copying a file changes its time, so the times that a report wrote into it come first.
    written = {file: max(table["saved"], default="") for file, table in tables.items()}
    files.sort(key=lambda file: (written[file] if all(written.values()) else "", _changed(file)))
    *older, newest = files
    marks = tables[files[0]]
    for file in files[1:]:
        marks = _followed_by(marks, tables[file])
    added, others = len(marks) - len(tables[newest]), " and ".join(older)
    log.warning("using %s, which was saved last, in place of %s", newest, others)
    for file in older:
        if _changed(file) > _changed(newest):
            log.warning("%s has been copied or edited since: make any edits in %s instead", file, newest)
    if added:
        log.warning("%d marks that its page had not seen are taken from %s", added, others)
    return newest, marks if added else newest


def _changed(file: Location) -> Any:
    info = file.info() or {}
    return info.get("mtime") or info.get("LastModified", 0)


def _followed_by(earlier: Table, later: Table) -> Table:
    """A download replaces the marks that its page knew: those up to its `since`, and its browser's own.

    It says nothing of those that a server or a colleague has saved meanwhile. Any other file replaces all.
    """
    if not (since := max(later["since"], default="")):
        return later
    is_unseen = (earlier["saved"] > since) & ~np.isin(earlier["browser"], later["browser"])
    kept = earlier[is_unseen & ~np.isin(np.array(cells_of(earlier), str), cells_of(later))]
    return vstack([kept, later]) if len(kept) else later
