"""A run's file of marks, by the report's row."""

import csv
import hashlib
import logging
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from io import StringIO
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.lock import locked
from cubeflow.io.tables.marks import FORMAT_VERSION, HEADINGS, SAID, as_text, cells_of, one_line, read_marks
from cubeflow.io.tables.marks_folder import MARKS, marks_files, marks_in
from cubeflow.run.mark_matching import places_with_absorbers
from cubeflow.run.marks import match_anew
from cubeflow.run.result import Result
from cubeflow.viz.report.views import tables_of

log = logging.getLogger("cubeflow")
HEADER = ",".join(HEADINGS)
Said = dict[str, Any]  # those of `SAID` that are given


class SavedMarks:
    """The marks that exports would use, as they are on the disk.

    Attributes
    ----------
    places, names : list of str
        Of each row, as a file of marks has them.
    said : dict
        By row.
    revision : int
        Rises whenever the marks change.
    """

    def __init__(self, result: Result, given: Any = None) -> None:
        """`given` is a file, a table, False for no marks, or None for those of the run."""
        self.result, self.given = result, Location(given) if isinstance(given, str | os.PathLike) else given
        self._places = places_with_absorbers(result.catalog, result.lines, result.absorption)
        self.places = cells_of(self._places)
        self.names = [str(name) for table in tables_of(result) for name in table["name"].tolist()]
        self.revision, self._version = 0, self._files_version()
        self._read()

    def refresh(self) -> None:
        """Follow the file, if it was edited, replaced or removed."""
        if (version := self._files_version()) != self._version:
            self._read()
            self._version = version

    def _files_version(self) -> str:
        files = marks_files(self.result.folder) if self.given is None and self.result.folder else [self.given]
        return str([file.identity() for file in files if isinstance(file, Location) and file.is_file()])

    def _read(self) -> None:
        file, source, result = self.given, self.given, self.result
        if source is None:
            file, source = marks_in(result.folder) if result.folder else (None, None)
            source = result.marks if source is None else source
        said: dict[int, Said] = {}
        lines: dict[int, str] = {}
        others, times = [], set()
        if source is not None and source is not False:
            marks = read_marks(source)
            matched, cells = match_anew(self._places, marks, result.marks)[0].tolist(), cells_of(marks)
            columns = {name: marks[name].tolist() for name in (*SAID, "name", "saved", "browser")}
            origins = list(zip(columns["saved"], columns["browser"], strict=True))
            each = [_given({name: columns[name][at] for name in SAID}) for at in range(len(marks))]
            for row, at in enumerate(matched):
                if at >= 0:
                    said[row] = each[at]
                    lines[row] = _line(each[at], self.names[row], self.places[row], origins[at])
            taken = {cells[at] for at in matched if at >= 0}  # an earlier line at such a place is overruled
            others = [
                (each[at], columns["name"][at], cells[at], origins[at])
                for at in range(len(marks))
                if cells[at] not in taken
            ]
            times = set(columns["saved"]) - {""}
        self.file = file if isinstance(file, Location) else None
        self.said, self._lines, self._others, self._times = said, lines, others, times
        self.revision += 1

    def state(self) -> dict[str, Any]:
        """For the page. The `others` match no source here, and `times` say when marks were saved."""
        return {
            "said": self.said,
            "others": [{"said": said, "name": name, "place": place} for said, name, place, _ in self._others],
            "times": sorted(self._times),
            "file": self.file_name,
            "version": hash_of(self._version),
            "revision": self.revision,
        }

    @property
    def file_name(self) -> str | None:
        """Of the file that the marks are from, if there is one."""
        return None if self.file is None else self.file.rpartition("/")[2]

    @property
    def target(self) -> Location:
        """The file into which changes go."""
        if self.file is None and self.result.folder is None:
            raise CubeflowError("this result has no folder, so name a file for its marks")
        return Location((self.file or (self.result.folder or Location("")) / MARKS).absolute)

    def change(self, edits: Iterable[tuple[int, str, Any]]) -> None:
        """Write each (row, name in `SAID`, value) into the file. If that fails, nothing has changed."""
        with locked(self.target.parent or self.target):  # against a second server
            self.refresh()
            said, lines, time = dict(self.said), dict(self._lines), now()
            for row, name, value in edits:
                said[row] = _given(
                    said.get(row, {}) | {name: one_line(value) if name == "comment" else value}
                )
                lines[row] = _line(said[row], self.names[row], self.places[row], (time, ""))
                if not said[row]:
                    del said[row], lines[row]
            target = self.target
            _keep_original(target)
            kept = [
                HEADER,
                *(_line(*other) for other in self._others),
                *(lines[row] for row in sorted(lines)),
            ]
            target.write_bytes("\n".join([*kept, ""]).encode("utf-8", "replace"))
            self._version = self._files_version()
        if self._others and self.said.keys() - said.keys():  # another mark may now take such a source
            self._read()
            self.revision += 1
        else:
            self.said, self._lines, self.file, self.revision = said, lines, target, self.revision + 1


def now() -> str:
    """As JavaScript writes a time."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def hash_of(text: str) -> str:
    """A short name for a text, which gives nothing of it away."""
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]


def _given(said: Said) -> Said:
    said = {name: value for name, value in said.items() if value not in ("", None) and value == value}
    return said | ({"confidence": int(said["confidence"])} if "confidence" in said else {})


def _line(said: Said, name: str, place: str, origin: tuple[str, str]) -> str:
    mark, redshift, confidence, comment = (said.get(key, "") for key in SAID)
    cells = mark, redshift, confidence, *(as_text(one_line(text)) for text in (comment, name))
    csv.writer(text := StringIO(), lineterminator="").writerow(
        [*cells, *place.split(","), *map(as_text, origin), "", FORMAT_VERSION]
    )
    return text.getvalue()


def _keep_original(file: Location) -> None:
    """A file with other columns than ours, or with remarks, would lose them when it is written again."""
    content = file.read_bytes() if file.is_file() else b""
    if content and not (content.startswith(f"{HEADER}\n".encode()) and b"\n#" not in content):
        copy = file.with_ending(f".before-{now().replace(':', '')}")
        copy.write_bytes(content)
        log.warning("%s was not in the report's own form, so a copy is kept as %s", file, copy)
