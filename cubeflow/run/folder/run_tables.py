"""A run's tables and record, which a user may have edited."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core import catalog as schema
from cubeflow.core.column_names import numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column, need_columns
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.ecsv import read_ecsv
from cubeflow.io.tables.text import lines_of
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.files import ABSORPTION, APPLIED, LINES, PARTS
from cubeflow.run.joint.members import CUBES, why_outdated
from cubeflow.run.result import OpticalResult, Result, kind_of

log = logging.getLogger("cubeflow")


def open_tables(run: str | os.PathLike[str]) -> Result:
    """A run's catalogue, lines and record alone."""
    path = Location(run)
    if (catalog := read_part(path / folder.CATALOG, _catalog)) is None:
        if (path / folder.CHECKPOINTS).exists():
            raise CubeflowError(f"the search in {path} has not finished: run the same `find` again")
        cause = (
            "it is a file"
            if path.is_file()
            else f"it holds no {folder.CATALOG}"
            if path.exists()
            else "no such folder"
        )
        raise CubeflowError(f"{path} is not a run from `find`: {cause}")
    record = read_part(path / folder.RECORD, parse_record) or {}
    for name, entry in record.get(CUBES, {}).items():
        with suppress(CubeflowError):  # a joint catalogue may be shared without its runs
            if reason := why_outdated(name, entry, path):
                log.warning(reason)
    kind = kind_of(catalog)
    lines = read_listed(path, record, LINES, _table) if kind is OpticalResult else None
    if lines is not None and _are_renumbered(catalog, lines):
        raise CubeflowError(f"{path / folder.CATALOG}: its ids were changed, and {LINES} goes by them")
    marks, absorption, parts = (
        read_listed(path, record, name, _table) for name in (APPLIED, ABSORPTION, PARTS)
    )
    start = tuple((record.get("region") or {}).get("start", (0, 0, 0)))
    result = kind(catalog, lines=lines, folder=path, record=record, marks=marks, absorption=absorption)
    return replace(result, parts=parts, start=start).select(slice(None))


def read_listed(run: Location, record: dict[str, Any], name: str, read: Any) -> Any:
    """As `read_part`. A file that the run's record does not list is someone else's, and gives None."""
    return read_part(run / name, read) if name in record.get("files", [name]) else None


def read_part(path: Location, read: Any) -> Any:
    """What `read` makes of one of a run's files, or None if it is not there."""
    try:
        return read(BytesIO(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise CubeflowError(f"{path}: cannot read it: {cause}") from None


def _table(file: Any) -> Table:
    table = read_ecsv(lines_of(file.read()))
    if table.meta.get("format_version", 1) > schema.FORMAT_VERSION:
        raise CubeflowError("it needs a newer cubeflow")
    need_columns(table, ("x", "y", "z"), "a run")
    return table


def _catalog(file: Any) -> Table:
    """Rows may have been dropped, sorted or corrected, and columns added."""
    if not (catalog := _table(file)).meta:
        raise CubeflowError(
            "it has lost its `meta`, with the frame and the beam: edit it as an astropy Table"
        )
    ids = numbers_in(catalog["id"], "id", u.one) if "id" in catalog.colnames else np.zeros(0)
    values, counts = np.unique(ids, return_counts=True)
    if (counts > 1).any():
        raise CubeflowError(f"{counts.max()} rows have the id {values[counts.argmax()]:.0f}")
    return catalog


def _are_renumbered(catalog: Table, lines: Table) -> bool:
    """A source's `z` is that of its strongest line."""
    need_columns(catalog, ["id"], "an optical run")
    need_columns(lines, ["source"], LINES)
    ids, z, planes = column(catalog, "id"), column(catalog, "z"), column(lines, "z")
    own, known = set(zip(column(lines, "source"), planes, strict=True)), np.isin(z, planes)
    return not own.issuperset(zip(ids[known], z[known], strict=True))


def parse_record(file: Any) -> dict[str, Any]:
    """The content of run.json or cube.json."""
    record = json.load(file)
    if not isinstance(record, dict) or record.get("format_version", 1) > folder.FORMAT_VERSION:
        raise CubeflowError("it needs a newer cubeflow")
    return record
