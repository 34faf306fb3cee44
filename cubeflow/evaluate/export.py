"""Write a catalogue in another program's format."""

import logging
import os
from collections.abc import Callable, Iterable
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.evaluate.score_input import SDC2_COLUMNS, load, locate, sources_of
from cubeflow.model.errors import CubeflowError

_log = logging.getLogger(__name__)


def _sdc2(catalog: Table) -> str:
    """A submission to SKA Science Data Challenge 2, whose scorer refuses gaps and needs distinct ids."""
    sources, ids = sources_of(catalog), np.arange(1, len(catalog) + 1)
    if "id" in catalog.colnames:
        own = np.ma.compressed(catalog["id"])
        ids = own if own.dtype.kind in "iu" and len(np.unique(own)) == len(ids) else ids
    if gaps := [f"{name} ({count})" for name in sources if (count := np.isnan(sources[name]).sum())]:
        _log.warning("the format has no gaps, so unknown values are written as 0: %s", ", ".join(gaps))
    columns = {theirs: np.nan_to_num(sources[ours]) for ours, (theirs, _) in SDC2_COLUMNS.items()}
    Table({"id": ids, **columns}).write(text := StringIO(), format="ascii.basic")
    return text.getvalue()


FORMATS: dict[str, Callable[[Table], str]] = {"sdc2": _sdc2}


def export(catalog: Any, path: str | os.PathLike[str], *, format: str, overwrite: bool = False) -> Path:
    """Write a catalogue in another program's format.

    Parameters
    ----------
    catalog : astropy.table.Table or path
        A catalogue from `find`, its file, or a run's folder.
    path : path
        The file to write.
    format : {"sdc2"}
        "sdc2" is a submission to SKA Science Data Challenge 2, at J2000, with 0 for what is unknown.
    overwrite : bool
        Replace the file if it exists.

    Returns
    -------
    pathlib.Path
    """
    if format not in FORMATS:
        raise CubeflowError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    path, table = Path(path).expanduser(), load(catalog)
    if table is not catalog and os.path.realpath(path) == os.path.realpath(locate(catalog)):
        raise CubeflowError(f"{path} is the catalogue itself: export to another file")
    refuse_existing([path], overwrite)
    try:
        text = FORMATS[format](table)
    except CubeflowError as error:
        raise error.about(catalog) from None
    write_text(path, text, overwrite)
    return path


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Fail before anything is written, if any of these files would be lost."""
    for path in paths:
        if not overwrite and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a closed folder)
            raise CubeflowError(f"{path} already exists: give --overwrite to replace it")


def write_text(path: Path, text: str, overwrite: bool) -> None:
    """Write a file, and its folder if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if overwrite else "x", encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        cause = "it is a folder" if os.path.isdir(path) else error.strerror  # noqa: PTH112
        raise CubeflowError(f"{path}: cannot write there ({cause})") from None
